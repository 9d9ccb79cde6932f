"""Where each signal goes: the standard OTEL_* variables, and the flags that win over them."""

import base64
import ipaddress
import math
import os
import re
from dataclasses import dataclass, field
from enum import StrEnum
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urlsplit

from warpforge._errors import WarpForgeError

_GRPC_PORT, _HTTP_PORT = 4317, 4318
_DEFAULT_TIMEOUT_S = 10.0
# The specification counts timeouts in milliseconds and Python's SDK in seconds, and one variable
# serves both. Nobody means so few milliseconds, and few mean so many seconds.
_SECONDS_BELOW = 200
# These describe the body and the connection, which are ours to describe.
_OWN_HEADERS = ("content-", "transfer-encoding", "accept-encoding", "connection")


class Signal(StrEnum):
    traces = "traces"
    metrics = "metrics"
    logs = "logs"


class Protocol(StrEnum):
    http = "http/protobuf"
    grpc = "grpc"


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    credentials: str | None = field(default=None, repr=False)  # user:password, decoded


@dataclass(frozen=True)
class Destination:
    protocol: Protocol
    secure: bool
    host: str
    port: int
    path: str  # Empty for gRPC.
    query: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    certificate: str | None
    client_certificate: str | None
    client_key: str | None
    gzip: bool
    timeout_s: float
    proxy: Proxy | None

    @property
    def label(self) -> str:
        """The URL, with nothing secret in it."""
        scheme = "https" if self.secure else "http"
        return f"{scheme}://{authority(self.host, self.port)}{self.path}"


@dataclass(frozen=True)
class _Setting:
    source: str
    value: str = field(repr=False)

    def refuse(self, problem: str) -> WarpForgeError:
        """Names the value only if it cannot hold a password, a query or a key's own text."""
        plain = re.fullmatch(r"[\w./:\[\]~+ -]{1,200}", self.value) and "---" not in self.value
        return WarpForgeError(f"{self.source} {f'{self.value!r} ' if plain else ''}{problem}")


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def basic_auth(credentials: bytes) -> str:
    return f"Basic {base64.b64encode(credentials).decode()}"


def destinations(endpoint: str | None, protocol: str | None) -> dict[Signal, Destination]:
    """`endpoint` is a base URL. Signals that the environment switches off are left out."""
    if _variable("OTEL_SDK_DISABLED").lower() == "true":
        return {}
    return {
        signal: _destination(signal, endpoint, protocol)
        for signal in Signal
        if _variable(f"OTEL_{signal.upper()}_EXPORTER").lower() != "none"
    }


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _option(signal: Signal, option: str) -> _Setting | None:
    for name in (f"OTEL_EXPORTER_OTLP_{signal.upper()}_{option}", f"OTEL_EXPORTER_OTLP_{option}"):
        if value := _variable(name):
            return _Setting(name, value)
    return None


def _destination(signal: Signal, endpoint: str | None, protocol_flag: str | None) -> Destination:
    protocol = _protocol(
        _Setting("the protocol", protocol_flag) if protocol_flag else _option(signal, "PROTOCOL")
    )
    default = f"http://localhost:{_GRPC_PORT if protocol is Protocol.grpc else _HTTP_PORT}"
    where = _Setting("the endpoint", endpoint.strip()) if endpoint else _option(signal, "ENDPOINT")
    where = where or _Setting("the endpoint", default)
    url, host = _split(where, "http://localhost:4318")
    protocol = protocol or (Protocol.grpc if url.port == _GRPC_PORT else Protocol.http)

    if url.scheme in ("http", "https"):
        secure = url.scheme == "https"
    elif not url.scheme and protocol is Protocol.grpc:
        insecure = _option(signal, "INSECURE")
        secure = not (insecure and insecure.value.lower() == "true")
    else:
        raise where.refuse("must start with http:// or https://")

    if protocol is Protocol.grpc:
        path = ""
    elif signal.upper() in where.source:
        path = url.path or "/"
    else:
        path = f"{url.path.removesuffix('/')}/v1/{signal}"

    headers = _headers(_option(signal, "HEADERS"))
    if url.username or url.password:
        credentials = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        headers["authorization"] = basic_auth(credentials)
    certificate, client_certificate, client_key = _tls_files(signal)
    port = url.port or (443 if secure else 80)
    return Destination(
        protocol=protocol,
        secure=secure,
        host=host,
        port=port,
        path=_ascii(path),
        query=_ascii(url.query),
        headers=tuple(headers.items()),
        certificate=certificate,
        client_certificate=client_certificate,
        client_key=client_key,
        gzip=_gzip(_option(signal, "COMPRESSION")),
        timeout_s=_timeout_s(_option(signal, "TIMEOUT")),
        proxy=_proxy(host, port, secure),
    )


def _ascii(part: str) -> str:
    return quote(part, safe="%/:=&?+,;!$'()*")


def _split(setting: _Setting, example: str) -> tuple[SplitResult, str]:
    """The URL, whose scheme may be empty, and its host in ASCII."""
    try:
        url = urlsplit(setting.value if "://" in setting.value else f"//{setting.value}")
        host = (url.hostname or "").encode("idna").decode()
        valid = url.port != 0 and setting.value.isprintable() and re.fullmatch(r"[\w.:%-]+", host)
    except ValueError:
        valid = False
    # An @ after the host is the end of a password that holds a bare / or ?.
    if not valid or "@" in url.path + url.query + url.fragment:
        hint = "; percent-encode any / ? # @ in a password" if "@" in setting.value else ""
        raise setting.refuse(f"is not a URL such as {example}{hint}")
    return url, host


def _protocol(setting: _Setting | None) -> Protocol | None:
    if setting and setting.value.lower() not in list(Protocol):
        raise setting.refuse("is not supported; use http/protobuf or grpc")
    return Protocol(setting.value.lower()) if setting else None


def _gzip(setting: _Setting | None) -> bool:
    if setting and setting.value.lower() not in ("gzip", "none"):
        raise setting.refuse("is not supported; use gzip or none")
    return setting is not None and setting.value.lower() == "gzip"


def _timeout_s(setting: _Setting | None) -> float:
    if not setting:
        return _DEFAULT_TIMEOUT_S
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", setting.value):
        raise setting.refuse("is not a number of milliseconds, such as 10000")
    number = float(setting.value) or math.inf
    return number if number < _SECONDS_BELOW else number / 1000


def _headers(setting: _Setting | None) -> dict[str, str]:
    if not setting:
        return {}
    headers = {}
    for number, entry in enumerate(filter(str.strip, setting.value.split(",")), 1):
        name, equals, value = (unquote(part).strip(" \t") for part in entry.partition("="))
        # Not even the name is shown: in a malformed entry, it may be the secret.
        place = f"entry {number} of {setting.source}"
        if not equals or not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise WarpForgeError(f"{place} is not name=value; write a comma in a value as %2C")
        if not (value.isascii() and value.isprintable()):
            raise WarpForgeError(f"{place} holds a newline or other than printable ASCII")
        if not name.lower().startswith(_OWN_HEADERS):
            headers[name.lower()] = value
    return headers


def _tls_files(signal: Signal) -> tuple[str | None, ...]:
    """The trusted certificates, the client's certificate and its key, once they prove to load."""
    settings = [
        _option(signal, name) for name in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")
    ]
    trusted, chain, key = settings
    if not any(settings):
        return None, None, None
    import ssl

    for setting in filter(None, settings):
        if not (os.path.isfile(setting.value) and os.access(setting.value, os.R_OK)):
            raise setting.refuse("is not a readable file; give the path of a PEM file")
    if key and not chain:
        raise key.refuse("needs OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE as well")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if trusted:
        try:
            context.load_verify_locations(trusted.value)
        except OSError:
            raise trusted.refuse("holds no PEM certificate") from None
    if chain:
        key = key or chain
        try:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(chain.value, key.value, password="")
        except OSError:
            problem = "needs its own unencrypted PEM key in OTEL_EXPORTER_OTLP_CLIENT_KEY"
            raise chain.refuse(problem) from None
    return tuple(os.path.abspath(file.value) if file else None for file in (trusted, chain, key))


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.removesuffix(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _proxy(host: str, port: int, secure: bool) -> Proxy | None:
    if _is_local(host):
        return None
    import urllib.request

    proxies = urllib.request.getproxies_environment()
    kind = next(filter(proxies.get, ("https" if secure else "http", "all")), None)
    if not kind or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    setting = _Setting(f"{kind}_proxy", proxies[kind])
    url, proxy_host = _split(setting, "http://proxy:3128")
    if url.scheme not in ("", "http"):
        raise setting.refuse(f"is not an http:// proxy; name one, or add {host} to no_proxy")
    credentials = unquote(f"{url.username}:{url.password or ''}") if url.username else None
    return Proxy(proxy_host, url.port or 80, credentials)
