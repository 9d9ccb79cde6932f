"""One attempt at a time over OTLP/HTTP, on a connection that is kept alive.

Built on `http.client`, because ending a request from another thread takes its socket, which the
libraries above it keep to themselves. Their timeouts bound each read, and not the whole answer.
"""

import contextlib
import email.utils
import gzip
import http.client
import re
import selectors
import socket
import ssl
import time

from warpforge._exporters.otlp.transport import answers
from warpforge._exporters.otlp.transport.answers import Failure, Prospect, Receipt
from warpforge._exporters.otlp.transport.settings import Destination, authority, basic_auth

_PROTOBUF = "application/x-protobuf"
_USE_GRPC = "if that port is for gRPC, use --protocol grpc"
_TLS_ALERT, _HTTP2_SETTINGS = b"\x15\x03", b"\x04"
_PROSPECTS = {
    **dict.fromkeys((429, 502, 503, 504), Prospect.transient),
    **dict.fromkeys((404, 405), Prospect.unsupported),
    400: Prospect.refused,
    413: Prospect.too_large,
}
_REMEDIES = {
    **dict.fromkeys((401, 403), answers.CHECK_CREDENTIALS),
    **dict.fromkeys((404, 405), "the endpoint is a base URL, to which /v1/SIGNAL is added"),
    407: "check the credentials in the proxy's URL",
    413: answers.CHECK_SIZE,
    415: _USE_GRPC,
}


class _NotHttpError(Exception):
    def __init__(self, start: bytes) -> None:
        self.start = start


class _Response(http.client.HTTPResponse):
    def begin(self) -> None:
        # Another protocol's greeting has no newline, and the parser would wait for one.
        start = self.fp.peek(5)[:5]
        if not b"HTTP/".startswith(start):
            raise _NotHttpError(start)
        super().begin()


class HttpLink:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._connection: http.client.HTTPConnection | None = None
        self._socket: socket.socket | None = None
        self._interrupted = False
        self._target = destination.path + (f"?{destination.query}" if destination.query else "")
        self._headers = {"user-agent": answers.USER_AGENT, **dict(destination.headers)}
        self._headers["content-type"] = _PROTOBUF
        if destination.gzip:
            self._headers["content-encoding"] = "gzip"
        self._proxy_headers = {}
        if destination.proxy and destination.proxy.credentials:
            credentials = destination.proxy.credentials.encode()
            self._proxy_headers["proxy-authorization"] = basic_auth(credentials)
        if destination.proxy and not destination.secure:
            self._target = f"http://{authority(destination.host, destination.port)}{self._target}"
            self._headers |= self._proxy_headers

    def post(self, body: bytes) -> Receipt | Failure:
        if self._destination.gzip:
            body = gzip.compress(body, compresslevel=1, mtime=0)
        try:
            return self._exchange(body)
        except (OSError, ValueError, http.client.HTTPException, _NotHttpError) as error:
            self.close()
            return _explain(error, self._destination)

    def interrupt(self) -> None:
        """From any thread: ends `post`, and this link's use."""
        self._interrupted = True
        if live := self._socket:
            # SSLSocket's own method drops the encryption first, under the thread that is writing.
            with contextlib.suppress(OSError):
                socket.socket.shutdown(live, socket.SHUT_RDWR)

    def close(self) -> None:
        connection, self._connection, self._socket = self._connection, None, None
        if connection:
            connection.close()

    def _exchange(self, body: bytes) -> Receipt | Failure:
        if self._socket and _has_hung_up(self._socket):
            self.close()
        connection = self._connection or self._connect()
        # A server may refuse and hang up before it has read the body. Its answer says why.
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            connection.request("POST", self._target, body, self._headers)
        with connection.getresponse() as response:
            content = response.read(answers.MAX_ANSWER_BYTES + 1)
            too_long = len(content) > answers.MAX_ANSWER_BYTES
            if response.length and not too_long:
                raise http.client.IncompleteRead(b"")
            if too_long or response.will_close:
                self.close()
        if too_long and response.status < 300:
            return answers.nonsense("it is too long")
        return _judge(response, content)

    def _connect(self) -> http.client.HTTPConnection:
        destination = self._destination
        peer = destination.proxy or destination
        # The courier keeps the time. This only ends a thread that it left while still connecting.
        timeout_s = min(destination.timeout_s + 1, 86_400)
        connection: http.client.HTTPConnection
        if destination.secure:
            context = ssl.create_default_context(cafile=destination.certificate)
            if destination.client_certificate:
                context.load_cert_chain(destination.client_certificate, destination.client_key, "")
            connection = http.client.HTTPSConnection(
                peer.host, peer.port, timeout=timeout_s, context=context
            )
            if destination.proxy:
                connection.set_tunnel(destination.host, destination.port, self._proxy_headers)
        else:
            connection = http.client.HTTPConnection(peer.host, peer.port, timeout=timeout_s)
        connection.response_class = _Response
        self._connection = connection
        connection.connect()
        self._socket = connection.sock
        if self._interrupted:
            raise ConnectionAbortedError
        return connection


def _has_hung_up(idle: socket.socket) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(idle, selectors.EVENT_READ)
        return bool(selector.select(0))


def _judge(response: http.client.HTTPResponse, content: bytes) -> Receipt | Failure:
    status = response.status
    if status in (200, 202, 204):
        declared = "protobuf" in response.headers.get_content_type()
        return answers.read_receipt(content, declared_protobuf=declared)
    what = f"answered {status} {http.client.responses.get(status, '')}".rstrip()
    if 300 <= status < 400:
        # Following it would hand the headers to whoever it names.
        location = re.sub(r"//[^/]*@", "//", response.headers.get("location", "")).split("?")[0]
        remedy = "redirects are not followed, so give the final URL"
        return Failure(Prospect.permanent, what, location, remedy)
    return Failure(
        _PROSPECTS.get(status, Prospect.permanent),
        what,
        answers.read_complaint(content),
        _REMEDIES.get(status, ""),
        _retry_after_s(response.headers.get("retry-after", "").strip()),
    )


def _retry_after_s(header: str) -> float | None:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    try:
        date = email.utils.parsedate_tz(header)
        return max(email.utils.mktime_tz(date) - time.time(), 0) if date else None
    except (ValueError, OverflowError):
        return None


def _explain(error: Exception, destination: Destination) -> Failure:
    transient, permanent = Prospect.transient, Prospect.permanent
    match error:
        case _NotHttpError(start=start) if start[3:4] == _HTTP2_SETTINGS:
            return Failure(permanent, "speaks only HTTP/2", remedy=_USE_GRPC)
        case _NotHttpError(start=start) if start.startswith(_TLS_ALERT):
            return Failure(permanent, "expects TLS", remedy="start the endpoint with https://")
        case ssl.SSLCertVerificationError():
            what = "has a TLS certificate that is not trusted"
            return Failure(permanent, what, error.verify_message, answers.CHECK_TRUST)
        case ssl.SSLError(reason=str(reason)) if re.search("CERTIFICATE|UNKNOWN_CA", reason):
            what = "refused the TLS handshake"
            return Failure(permanent, what, reason, answers.CHECK_CLIENT_CERTIFICATE)
        case ssl.SSLError(reason="WRONG_VERSION_NUMBER" | "RECORD_LAYER_FAILURE"):
            return Failure(permanent, "does not speak TLS", remedy=answers.CHECK_SCHEME)
        case ConnectionRefusedError() if not destination.proxy:
            return Failure(transient, "refused the connection", remedy=answers.CHECK_ADDRESS)
        case http.client.IncompleteRead():
            return Failure(transient, "closed the connection in the middle of its answer")
        case ConnectionError() | ssl.SSLEOFError() if not destination.proxy:
            remedy = "if it always does, check the protocol, and http:// against https://"
            if destination.secure and not destination.client_certificate:
                remedy = answers.CHECK_CLIENT_CERTIFICATE
            return Failure(transient, "closed the connection without an answer", remedy=remedy)
        case OSError():
            what = "cannot be reached" + (" through the proxy" if destination.proxy else "")
            return Failure(transient, what, error.strerror or str(error), answers.CHECK_ADDRESS)
    return answers.nonsense()
