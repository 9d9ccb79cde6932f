"""Delivery to a receiver that is well, down, slow, throttling, restarting or talking nonsense."""

import email.utils
import itertools
import math
import threading
import time

import pytest

from tests.doubles import otlp_receiver_double as double
from tests.doubles.otlp_receiver_double import OK, ReceiverDouble, raw, refuse
from tests.peers.sending import GRPC, HTTP, Sender
from warpforge._exporters.otlp.transport import courier
from warpforge._exporters.otlp.transport.courier import (
    Receipt,
    Refused,
    TooLarge,
    Undelivered,
    Unsupported,
)

pytestmark = pytest.mark.timeout(45)  # Less than a sender's usual patience.
over_http = pytest.mark.parametrize("protocol", [HTTP])
over_grpc = pytest.mark.parametrize("protocol", [GRPC])


@pytest.fixture(params=[HTTP, GRPC])
def protocol(request):
    return request.param


@pytest.fixture
def receiver(protocol):
    with ReceiverDouble(protocol) as receiver:
        yield receiver


@pytest.fixture
def sender(receiver):
    with Sender(receiver.url, receiver.protocol) as sender:
        yield sender


def answer(receiver, *answers):
    """These in turn, and then success. Gives the list of times at which requests arrive."""
    arrivals, waiting = [], iter(answers)

    def script(attempt, signal):
        arrivals.append(time.monotonic())
        return next(waiting, OK)

    receiver.script = script
    return arrivals


def test_each_signal_arrives_over_a_connection_that_is_kept(receiver, sender):
    for signal in ("traces", "metrics", "logs", "traces"):
        assert sender.send(signal, name=signal) == Receipt(0, "")
    assert [span["name"] for span in receiver.spans()] == ["traces", "traces"]
    assert (receiver.metrics()[0]["name"], receiver.logs()[0]["body"]) == ("metrics", "logs")
    first, *_, last = receiver.requests
    assert first.peer == last.peer
    assert first.headers["user-agent"].startswith("WarpForge")


def test_headers_credentials_and_a_compressed_megabyte_arrive(receiver, protocol):
    url = receiver.url.replace("//", "//me:pw@") + "/base?a=b"
    with Sender(url, protocol, HEADERS="X-Key=a%20b", COMPRESSION="gzip") as sender:
        sender.send(name="x" * 1_000_000)
    [request] = receiver.requests
    assert (request.headers["x-key"], request.headers["authorization"]) == ("a b", "Basic bWU6cHc=")
    assert len(receiver.spans()[0]["name"]) == 1_000_000
    if protocol == HTTP:
        assert request.target == "/base/v1/traces?a=b"
        assert int(request.headers["content-length"]) < 20_000


def test_only_what_the_specification_calls_transient_is_retried(receiver, sender, protocol):
    if protocol == HTTP:
        transient, permanent = [429, 502, 503, 504], [400, 401, 403, 408, 413, 500, 501]
    else:
        transient = ["ABORTED", "CANCELLED", "DATA_LOSS", "DEADLINE_EXCEEDED", "OUT_OF_RANGE"]
        transient += ["UNAVAILABLE"]
        permanent = ["ALREADY_EXISTS", "FAILED_PRECONDITION", "INTERNAL", "INVALID_ARGUMENT"]
        permanent += ["NOT_FOUND", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "UNAUTHENTICATED"]
        permanent += ["UNKNOWN"]
    for status in transient:
        answer(receiver, refuse(status))
        sender.send()
        assert str(status) in sender.troubles[-1]
    for status in permanent:
        answer(receiver, refuse(status, retry_after=None, message="no, thanks"))
        kinds = {400: Refused, "INVALID_ARGUMENT": Refused, 413: TooLarge}
        reason = sender.failure(kind=kinds.get(status, Undelivered))
        assert f"answered {status}" in reason
        assert "(no, thanks)" in reason
    assert receiver.attempts == 2 * len(transient) + len(permanent)
    assert len(receiver.spans()) == len(transient)


@pytest.mark.parametrize("status", [404, 405])
def test_a_signal_that_is_not_taken_is_told_apart(receiver, sender, status):
    receiver.script = lambda attempt, signal: refuse(status) if signal == "logs" else OK
    sender.failure(Unsupported, signal="logs")
    sender.send()
    assert receiver.attempts == 2


@pytest.mark.parametrize("signal", ["traces", "metrics", "logs"])
def test_a_partial_success_is_reported_and_not_retried(receiver, sender, signal):
    answer(receiver, double.partial(3, "too\nold"))
    assert sender.send(signal) == Receipt(3, "too old")
    assert receiver.attempts == 1


def test_an_oversized_request_is_refused_once(receiver, sender, protocol):
    assert "large" in sender.failure(
        name="x" * (4 << 20), kind=Refused if protocol == HTTP else TooLarge
    )
    assert receiver.requests == []


def test_a_wait_that_is_asked_for_is_kept(receiver, sender, protocol):
    status = 429 if protocol == HTTP else "RESOURCE_EXHAUSTED"
    arrivals = answer(receiver, refuse(status, retry_after=1))
    sender.send()
    assert arrivals[1] - arrivals[0] >= 1


@over_http
def test_retry_after_may_be_a_date_or_rubbish(receiver, sender):
    due = math.ceil(time.time()) + 1
    dates = ["soon", "-5", email.utils.formatdate(0), "Fri, 25 Dec 99999 00:00:00 GMT"]
    for date in [email.utils.formatdate(due, usegmt=True), *dates]:
        answer(receiver, refuse(503, retry_after=date))
        sender.send()
        assert time.time() >= due
    assert len(receiver.spans()) == 5


def test_a_wait_beyond_the_patience_ends_the_send_at_once(receiver, sender):
    answer(receiver, refuse(503, retry_after=600))
    assert "asks for a wait of 600 s" in sender.failure()
    assert receiver.attempts == 1


def test_retries_slow_down_even_when_no_wait_is_asked_for(receiver, sender):
    arrivals = answer(receiver, *[refuse(503, retry_after=0)] * 4)
    sender.send()
    gaps = [later - earlier for earlier, later in itertools.pairwise(arrivals)]
    assert all(gap >= 0.05 * 2**count for count, gap in enumerate(gaps))


def test_a_dropped_connection_is_retried(receiver, sender, protocol):
    answer(receiver, double.DROP, double.CUT)
    sender.send()
    assert (receiver.attempts, len(receiver.spans())) == (3, 1)


def test_a_receiver_that_is_down_is_named_with_the_remedy(receiver, sender):
    receiver.stop()
    sender.patience_s = 2
    assert sender.failure().startswith(receiver.url)
    assert "refused the connection; check the endpoint" in sender.shown
    assert len(sender.troubles) > 1


def test_the_first_attempt_after_a_restart_succeeds(receiver, sender, monkeypatch):
    monkeypatch.setattr(courier, "_LAST_BACKOFF_S", 0.01)
    sender.send()
    receiver.stop()

    def restart_in_the_end():
        if len(sender.troubles) == 8:
            receiver.start()

    sender.on_trouble = restart_in_the_end
    sender.send()
    assert len([reason for reason in sender.troubles[8:] if "slow" not in reason]) == 0
    assert len(receiver.spans()) == 2


@over_http
def test_a_connection_that_was_closed_while_idle_is_no_trouble(receiver, sender):
    sender.send()
    receiver.stop()
    receiver.start()
    sender.send()
    assert [reason for reason in sender.troubles if "slow" not in reason] == []


@pytest.mark.parametrize(
    ("protocol", "fault"), [(HTTP, double.HANG), (HTTP, double.DRIP), (GRPC, double.HANG)]
)
def test_an_answer_that_never_ends_is_cut_off_by_the_timeout(receiver, protocol, fault):
    answer(receiver, fault)
    with Sender(receiver.url, protocol, math.inf, TIMEOUT=800) as sender:
        sender.send()
    assert "did not answer within 0.8 s" in sender.troubles[0]


@pytest.mark.parametrize("fault", [double.HANG, refuse(503, retry_after=600)], ids=["hang", "wait"])
def test_patience_that_drops_in_mid_send_ends_it(receiver, protocol, fault):
    answer(receiver, fault)
    with Sender(receiver.url, protocol, math.inf, TIMEOUT=0) as sender:
        sender.on_trouble = lambda: threading.Timer(0.2, setattr, (sender, "patience_s", 1)).start()
        assert ("did not answer" if fault is double.HANG else "600 s") in sender.failure()
        assert fault is not double.HANG or sender.troubles[0].endswith("is slow to answer")
        while any(thread.name == "warpforge-otlp" for thread in threading.enumerate()):
            time.sleep(0.01)
        sender.patience_s, sender.on_trouble = 60, lambda: None
        sender.send()


@over_http
@pytest.mark.parametrize(
    ("reply", "receipt"),
    [
        (raw(b"", "text/plain", 202), Receipt()),
        (raw(b"", status=204), Receipt()),
        (raw(b"{}\n", "application/json"), Receipt()),
        (raw(b'{"partialSuccess": {}}', "application/json"), Receipt()),
        (raw(b'{"partialSuccess":{"rejectedSpans":"2","errorMessage":"a"}}'), Receipt(2, "a")),
        (raw(b"\x0a\x02\x08\x05", "application/octet-stream"), Receipt(5)),
        (raw(b"\x0a\x00\x78\x01"), Receipt()),  # With a field of some later version.
    ],
)
def test_the_successes_that_real_servers_send_count(receiver, sender, reply, receipt):
    answer(receiver, reply)
    assert sender.send() == receipt


@pytest.mark.parametrize(
    ("protocol", "reply"),
    [
        (HTTP, raw(b"<!doctype html><title>Sign in</title>", "text/html")),
        (HTTP, raw(b"hi", "text/plain")),  # This parses as a protobuf with an unknown field.
        (HTTP, raw(b'{"error": "no"}', "application/json")),
        (HTTP, raw(b'{"partialSuccess": {"rejectedSpans": -1}}', "application/json")),
        (HTTP, raw(b'{"a":' * 100_000, "application/json")),
        (HTTP, double.FLOOD),
        (HTTP, double.GARBAGE),
        (GRPC, double.GARBAGE),
    ],
)
def test_nonsense_is_not_taken_for_delivery(receiver, sender, reply):
    answer(receiver, reply)
    reason = sender.failure()
    assert "not OTLP" in reason
    assert len(reason) < 500
    sender.send()


@over_grpc
def test_a_huge_grpc_answer_is_not_read(receiver, sender):
    answer(receiver, raw(b"\x78\x01" * (3 << 20)))
    assert "larger than max" in sender.failure()
