"""Set-ups that users run: TLS, proxies, credentials, the wrong port, and our own Collector's."""

import base64
import contextlib
import json
import re
import select
import socket
import socketserver
import sys
import threading
from urllib.parse import quote

import pytest
import yaml

from tests.doubles.otlp_receiver_double import ReceiverDouble, partial, raw, refuse
from tests.driving import ROOT, execute
from tests.peers.certificates import Certificates
from tests.peers.processes import program
from tests.peers.sending import GRPC, HTTP, Sender

pytestmark = pytest.mark.timeout(45)  # Less than a sender's usual patience.
SETUP = ROOT / "exporters/collector"
either = pytest.mark.parametrize("protocol", [HTTP, GRPC])


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


def first_failure(url, protocol, **options):
    with Sender(url, protocol, **options) as sender:

        def give_up():
            if "slow" not in sender.troubles[-1]:
                sender.patience_s = 0

        sender.on_trouble = give_up
        return sender.failure()


@either
def test_a_server_is_trusted_only_by_its_authority_and_its_name(protocol, tls):
    with ReceiverDouble(protocol, tls=tls) as receiver:
        with Sender(receiver.url, protocol) as sender:
            assert "OTEL_EXPORTER_OTLP_CERTIFICATE" in sender.failure()
        other_name = receiver.url.replace("127.0.0.1", "localhost")
        with Sender(other_name, protocol, CERTIFICATE=tls.authority) as sender:
            assert "not trusted" in sender.failure()
        assert receiver.attempts == 0
        with Sender(receiver.url, protocol, CERTIFICATE=tls.authority) as sender:
            sender.send()
            sender.send()
    assert len({request.peer for request in receiver.requests}) == 1


@either
def test_mutual_tls(protocol, tls):
    client = {"CLIENT_CERTIFICATE": tls.client, "CLIENT_KEY": tls.client_key}
    with ReceiverDouble(protocol, tls=tls, mutual=True) as receiver:
        reason = first_failure(receiver.url, protocol, CERTIFICATE=tls.authority)
        assert "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE" in reason
        with Sender(receiver.url, protocol, CERTIFICATE=tls.authority, **client) as sender:
            sender.send()
    assert receiver.attempts == len(receiver.spans()) == 1


@either
def test_the_wrong_scheme_is_named(protocol, tls):
    with ReceiverDouble(protocol) as plain, ReceiverDouble(protocol, tls=tls) as secure:
        reason = first_failure(plain.url.replace("http:", "https:"), protocol)
        assert "start the endpoint with http://" in reason
        reason = first_failure(secure.url.replace("https:", "http:"), protocol)
        assert "https://" in reason


@pytest.mark.parametrize(("spoken", "heard"), [(HTTP, GRPC), (GRPC, HTTP)])
def test_the_wrong_protocol_is_named(spoken, heard):
    with ReceiverDouble(heard) as receiver:
        assert "protocol" in first_failure(receiver.url, spoken)


def test_a_redirect_is_not_followed():
    with ReceiverDouble() as first, ReceiverDouble() as second:
        location = f"{second.url}/v1/traces"
        first.script = lambda *_: raw(b"", status=307, location=f"{location}?ticket=1")
        assert f"({location}); redirects are not followed" in first_failure(first.url, HTTP)
    assert second.attempts == 0


@either
def test_secrets_that_the_server_echoes_are_not_shown(protocol, monkeypatch, capfd):
    token, password, key = "t0k/3n+QzWxEcRv", "pa55w0rdZ", "k3y9"
    basic = base64.b64encode(f"me:{password}".encode()).decode()
    echoes = [token, token[:9], token.upper(), quote(token, safe=""), password, basic, key]
    echo = f"\x1b[2J bad\r\nlogin {' '.join(echoes)} {'and so on ' * 200}"
    monkeypatch.setenv("WARPFORGE_LOG", "debug")
    answers = [partial(1, echo), refuse(503, message=echo), refuse(401, message=echo)]
    with ReceiverDouble(protocol, lambda attempt, signal: answers[attempt - 1]) as receiver:
        url = receiver.url.replace("//", f"//me:{password}@") + f"?key={key}"
        with Sender(url, protocol, HEADERS=f"x-token=Bearer {token},tenant=o") as sender:
            message, reason = sender.send().message, sender.failure()
    log = capfd.readouterr().err
    assert "otlp_trouble" in log
    assert f"bad login {'*** ' * len(echoes)}and so on" in reason
    assert reason.endswith("...); check the credentials in OTEL_EXPORTER_OTLP_HEADERS")
    assert len(reason) < 400
    assert [each for each in echoes if each in message + sender.shown + log] == []


def test_grpc_prints_nothing_and_leaves_the_environment_alone(tls):
    code = """
import os, subprocess, sys
from tests.peers.sending import Sender
os.environ.pop("GRPC_VERBOSITY", None)
with Sender(sys.argv[1], "grpc") as sender:
    print(sender.failure())
    subprocess.run(["true"], preexec_fn=int)
    print(os.environ.get("GRPC_VERBOSITY"))
"""
    with ReceiverDouble(GRPC, tls=tls) as receiver:
        result = execute(sys.executable, "-c", code, receiver.url, cwd=ROOT)
    assert "not trusted" in result.stdout
    assert result.stdout.endswith("None\n")
    assert result.stderr == ""


class _Relay(socketserver.BaseRequestHandler):
    """A proxy that takes every request to the one receiver, whatever host it names."""

    def handle(self):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := self.request.recv(1)):
            head += byte
        self.server.heads.append(head.decode())
        upstream = socket.create_connection(("127.0.0.1", self.server.receiver.port))
        with upstream, contextlib.suppress(OSError):
            if head.startswith(b"CONNECT"):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                upstream.sendall(head)
            other = {self.request: upstream, upstream: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


@either
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_carries_all_but_loopback(protocol, scheme, tls, monkeypatch):
    with (
        ReceiverDouble(protocol, tls=tls if scheme == "https" else None) as receiver,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as proxy,
    ):
        proxy.heads, proxy.receiver = [], receiver
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        address = f"http://me:p%40w@127.0.0.1:{proxy.server_address[1]}"
        monkeypatch.setenv(f"{scheme}_proxy", address)
        for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        options = {"environment": {f"{scheme}_proxy": address}, "CERTIFICATE": tls.authority}
        for url, proxied in ((receiver.url, False), (f"{scheme}://collector.test:9", True)):
            with Sender(url, protocol, **options) as sender:
                assert bool(sender.destinations["traces"].proxy) == proxied
                sender.send()
        proxy.shutdown()
    [head] = proxy.heads
    assert "collector.test:9" in head.splitlines()[0]
    assert base64.b64encode(b"me:p@w").decode() in head
    assert len(receiver.spans()) == 2


def test_the_collector_and_jaeger_set_up_holds_together():
    compose = program("conda/bin/docker-compose")
    result = execute(compose, "--file", SETUP / "compose.yaml", "config", "--format", "json")
    assert (result.returncode, result.stderr) == (0, "")
    services = json.loads(result.stdout)["services"]
    for service in services.values():
        assert re.search(r":\d+\.\d+\.\d+$", service["image"])
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}

    [mount] = services["collector"]["volumes"]
    assert services["collector"]["command"] == [f"--config={mount['target']}"]
    with open(mount["source"]) as file:
        config = yaml.safe_load(file)
    listening = {each["endpoint"] for each in config["receivers"]["otlp"]["protocols"].values()}
    assert listening == {f"0.0.0.0:{port['target']}" for port in services["collector"]["ports"]}
    pipelines = config["service"]["pipelines"]
    assert set(pipelines) == {"traces", "metrics", "logs"}
    for pipeline in pipelines.values():
        assert all(name in config[kind] for kind, names in pipeline.items() for name in names)
    [to_jaeger] = [config["exporters"][name] for name in pipelines["traces"]["exporters"]]
    assert to_jaeger["endpoint"].split(":")[0] in services
    assert to_jaeger["sending_queue"]["block_on_overflow"]
