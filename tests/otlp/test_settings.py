"""The standard variables and the flags. Nothing here sends anything."""

import base64
import math
import os
import sys
import traceback

import pytest

from tests.driving import execute
from tests.peers.certificates import Certificates
from warpforge import WarpForgeError
from warpforge._exporters.otlp.transport.settings import Proxy, Signal, destinations

SECRET = "hunter2hunter2"


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    """Sets OTEL_EXPORTER_OTLP_* by their last words, in an environment that had none."""
    for name in list(os.environ):
        if name.startswith("OTEL_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)

    def assign(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))

    return assign


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


def labels(endpoint=None, protocol=None):
    return [destination.label for destination in destinations(endpoint, protocol).values()]


def traces(endpoint=None, protocol=None):
    return destinations(endpoint, protocol)[Signal.traces]


def refusal(endpoint=None, protocol=None):
    with pytest.raises(WarpForgeError) as caught:
        destinations(endpoint, protocol)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert str(caught.value).isprintable()
    return str(caught.value)


def test_the_defaults_are_the_specifications(variables):
    variables(ENDPOINT="", TRACES_PROTOCOL=" ", TIMEOUT="")
    assert labels() == [f"http://localhost:4318/v1/{signal}" for signal in Signal]
    assert labels(protocol="grpc") == ["http://localhost:4317"] * 3
    assert (traces().protocol, traces().timeout_s, traces().gzip) == ("http/protobuf", 10, False)


def test_a_base_gains_a_path_and_a_signals_own_endpoint_does_not(variables):
    variables(ENDPOINT="https://a.test/otlp/", METRICS_ENDPOINT="http://b.test")
    variables(LOGS_ENDPOINT="http://[::1]:9/é x/")
    assert labels() == [
        "https://a.test:443/otlp/v1/traces",
        "http://b.test:80/",
        "http://[::1]:9/%C3%A9%20x/",
    ]


def test_flags_win_over_every_variable(variables):
    variables(ENDPOINT="bad url", LOGS_ENDPOINT="http://b.test", LOGS_PROTOCOL="http/json")
    assert labels("http://c.test:1", "http/protobuf")[2] == "http://c.test:1/v1/logs"


def test_port_4317_means_grpc_only_when_nothing_is_said(variables):
    assert traces("http://a.test:4317").protocol == "grpc"
    assert traces("http://a.test:4317", "http/protobuf").protocol == "http/protobuf"
    variables(PROTOCOL="HTTP/Protobuf", LOGS_PROTOCOL="grpc")
    found = destinations("http://a.test:4317", None).values()
    assert [each.protocol for each in found] == ["http/protobuf", "http/protobuf", "grpc"]


def test_insecure_applies_only_to_grpc_without_a_scheme(variables):
    variables(INSECURE="1")
    assert traces("a.test:4317").secure
    variables(INSECURE="True", LOGS_INSECURE="false")
    assert [each.secure for each in destinations("a.test:4317", None).values()] == [0, 0, 1]
    assert traces("https://a.test:4317").secure


def test_signals_can_be_switched_off(monkeypatch, variables):
    variables(METRICS_ENDPOINT="bad url")
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    monkeypatch.setenv("OTEL_LOGS_EXPORTER", "otlp,console")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "false")
    assert list(destinations(None, None)) == [Signal.traces, Signal.logs]
    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    assert destinations("http://a.test", None) == {}


def test_a_signals_headers_replace_the_general_ones(variables):
    variables(HEADERS=" Api-Key = a%2Cb+c== ,,x=Bearer y,Content-Length=1", LOGS_HEADERS="z=1")
    assert traces().headers == (("api-key", "a,b+c=="), ("x", "Bearer y"))
    assert destinations(None, None)[Signal.logs].headers == (("z", "1"),)


def test_credentials_become_basic_auth_and_are_never_shown(variables):
    variables(HEADERS=f"key={SECRET}")
    found = traces(f"https://me:{SECRET}%2F@a.test/?token={SECRET}")
    token = base64.b64encode(f"me:{SECRET}/".encode()).decode()
    assert dict(found.headers)["authorization"] == f"Basic {token}"
    assert found.label == "https://a.test:443/v1/traces"
    assert SECRET not in repr(found)
    assert token not in repr(found)


@pytest.mark.parametrize(
    ("text", "seconds"), [("2500", 2.5), ("200", 0.2), ("120", 120), ("0.5", 0.5), ("0", math.inf)]
)
def test_a_timeout_is_in_milliseconds_unless_it_is_too_small_for_that(variables, text, seconds):
    variables(TIMEOUT=7000, TRACES_TIMEOUT=text)
    assert [each.timeout_s for each in destinations(None, None).values()] == [seconds, 7, 7]


@pytest.mark.parametrize(
    ("endpoint", "words"),
    [
        ("a.test:4318", "'a.test:4318' must start with http://"),
        ("ftp://a.test:4317", "must start with http://"),
        ("http://", "not a URL"),
        ("http://a b", "not a URL"),
        ("http://a..b", "not a URL"),
        ("http://[::1", "not a URL"),
        ("http://a.test:0", "not a URL"),
        ("http://a.test/\nx", "not a URL"),
        (f"http://a.test:99999?key={SECRET}", "not a URL"),
        (f"http://me:{SECRET}/x@a.test", "percent-encode"),
        (f"http://me:12/{SECRET}@a.test", "percent-encode"),
    ],
)
def test_a_bad_url_is_refused(endpoint, words):
    assert words in refusal(endpoint)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("PROTOCOL", "http/json", "'http/json' is not supported; use http/protobuf or grpc"),
        ("LOGS_COMPRESSION", "zstd", "use gzip or none"),
        ("TIMEOUT", "-1", "milliseconds"),
        ("TIMEOUT", "nan", "milliseconds"),
        ("HEADERS", f"a=b,Bearer {SECRET}", "entry 2"),
        ("HEADERS", f"authorization: Basic {SECRET}==", "name=value"),
        ("HEADERS", f"a={SECRET}%0D%0Ab: c", "newline"),
        ("HEADERS", f"a={SECRET}\nb", "newline"),
        ("HEADERS", f"a={SECRET}é", "ASCII"),
        ("CERTIFICATE", "no/such.pem", "'no/such.pem' is not a readable file"),
        ("CERTIFICATE", __file__, "no PEM certificate"),
        ("CLIENT_KEY", f"-----BEGIN KEY----- {SECRET}", "give the path"),
        ("CLIENT_KEY", __file__, "CLIENT_CERTIFICATE as well"),
    ],
)
def test_a_bad_variable_is_named(variables, name, value, words):
    variables(**{name: value})
    assert f"OTEL_EXPORTER_OTLP_{name} " in refusal()
    assert words in refusal()


def test_a_client_certificate_needs_its_own_key_which_may_be_in_the_same_file(
    variables, files, tmp_path
):
    both = tmp_path / "both.pem"
    both.write_text(files.client.read_text() + files.client_key.read_text())
    variables(CLIENT_CERTIFICATE=both)
    assert traces().client_key == str(both)
    variables(CLIENT_KEY=files.server_key)
    assert "its own unencrypted PEM key" in refusal()


def test_proxies_follow_the_scheme_and_spare_loopback(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:{SECRET}@secure.test:3128")
    monkeypatch.setenv("all_proxy", "other.test:8080")
    monkeypatch.setenv("no_proxy", ".inside.test")
    assert traces("https://a.test").proxy == Proxy("secure.test", 3128, f"me:{SECRET}")
    assert SECRET not in repr(traces("https://a.test"))
    assert traces("http://a.test").proxy == Proxy("other.test", 8080)
    for host in ("a.inside.test", "localhost", "127.1.2.3", "[::1]", "[::ffff:127.0.0.1]"):
        assert traces(f"https://{host}").proxy is None
    monkeypatch.setenv("all_proxy", f"socks5://me:{SECRET}@other.test")
    assert "add a.test to no_proxy" in refusal("http://a.test")


def test_settings_load_nothing_heavy_and_http_loads_no_grpc():
    code = """
import sys
from warpforge._exporters.otlp.transport.settings import destinations
heavy = lambda: sorted({"grpc", "google.protobuf", "numpy"} & set(sys.modules))
found = destinations(None, None)
print(heavy())
from warpforge._exporters.otlp.transport.courier import Courier
Courier(found, lambda: 0)
print(heavy())
"""
    assert execute(sys.executable, "-c", code).stdout == "[]\n['google.protobuf']\n"
