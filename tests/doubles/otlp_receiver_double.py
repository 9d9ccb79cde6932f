"""An OTLP receiver on 127.0.0.1, for either protocol, that parses with the official protos.

with ReceiverDouble("grpc") as receiver:
    receiver.script = lambda attempt, signal: refuse(503, retry_after=1) if attempt == 1 else OK
    ...  # Export to receiver.url.
    receiver.spans()
"""

import threading
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from tests.peers.decoding import REQUESTS, RESPONSES, records
from tests.peers.server_doubles import GrpcServer, HttpServer


@dataclass(frozen=True)
class Answer:
    status: int | str = 200  # An HTTP status or the name of a gRPC code.
    message: str = ""
    retry_after: float | str | None = None
    rejected: int = 0
    delay_s: float = 0
    body: bytes | None = None  # In place of the proper one.
    headers: dict = field(default_factory=dict)
    fault: str | None = None

    @property
    def accepts(self):
        return self.status == 200 and self.body is None and not self.fault


OK = Answer()
HANG = Answer(delay_s=3600, fault="drop")
DROP = Answer(fault="drop")  # A gRPC handler cannot reach its connection, so it cancels the call.
DRIP = Answer(fault="drip")  # HTTP only: an answer that never ends, a byte at a time.
FLOOD = Answer(fault="flood")  # HTTP only: the same at full speed.
CUT = Answer(fault="cut")  # HTTP only: success, but the connection closes before the body.
GARBAGE = Answer(body=b"\xff\xfe\x00 not protobuf")


def refuse(status, retry_after=None, message=""):
    """Over gRPC, an HTTP status becomes its usual code, and `retry_after` a RetryInfo."""
    return Answer(status, message, retry_after)


def partial(rejected, message=""):
    return Answer(rejected=rejected, message=message)


def delay(seconds):
    return Answer(delay_s=seconds)


def raw(body, content_type="application/x-protobuf", status=200, **headers):
    return Answer(status, body=body, headers={"content-type": content_type, **headers})


@dataclass(frozen=True)
class Request:
    signal: str
    headers: dict
    size_bytes: int  # Uncompressed.
    message: object
    target: str
    peer: str  # One for each connection.


class ReceiverDouble:
    """`script(attempt, signal)` gives each answer, and may be replaced at any time.

    `attempts` counts the requests that arrived, from 1. `requests` holds the accepted ones. `tls`
    is a `Certificates`, and with `mutual` the client needs one too.
    """

    def __init__(self, protocol="http/protobuf", script=None, *, tls=None, mutual=False):
        self.protocol, self.tls, self.mutual = protocol, tls, mutual
        self.script = script or (lambda attempt, signal: OK)
        self.requests, self.attempts, self.port = [], 0, 0
        self.stopping = threading.Event()
        self._lock, self._server = threading.Lock(), None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    def start(self):
        """After `stop`, on the same port and with all that it had received."""
        self.stopping = threading.Event()
        self._server = {"grpc": GrpcServer, "http/protobuf": HttpServer}[self.protocol](self)
        self.port = self._server.port

    def stop(self):
        server, self._server = self._server, None
        self.stopping.set()
        if server:
            server.stop()

    def spans(self):
        return self._records("traces")

    def logs(self):
        return self._records("logs")

    def metrics(self):
        return self._records("metrics")

    def _records(self, signal):
        messages = [request.message for request in self.requests if request.signal == signal]
        return [record for message in messages for record in records(signal, message)]

    def receive(self, signal, body, headers, target, peer):
        """For the servers: the answer, and the body that goes with it if it is a success."""
        stopping = self.stopping
        with self._lock:
            attempt = self.attempts = self.attempts + 1
        if len(body) > 4 << 20:
            return refuse(400, message="request body too large"), None
        try:
            message = REQUESTS[signal].FromString(body)
        except DecodeError as error:
            return refuse(400, message=str(error)), None
        answer = self.script(attempt, signal) or OK
        if stopping.wait(answer.delay_s):
            return DROP, None
        if not answer.accepts:
            return answer, answer.body
        self.requests.append(Request(signal, headers, len(body), message, target, peer))
        response = RESPONSES[signal]()
        if answer.rejected or answer.message:
            count = response.partial_success.DESCRIPTOR.fields_by_number[1].name
            setattr(response.partial_success, count, answer.rejected)
            response.partial_success.error_message = answer.message
        return answer, response.SerializeToString()
