"""What a receiver's answer means, whichever protocol carried it."""

import json
from dataclasses import dataclass
from enum import Enum, auto

from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from warpforge._version import __version__

MAX_ANSWER_BYTES = 4 << 20
USER_AGENT = f"WarpForge-OTLP-Exporter-Python/{__version__}"

CHECK_ADDRESS = "check the endpoint, and that the collector is running"
CHECK_CREDENTIALS = "check the credentials in OTEL_EXPORTER_OTLP_HEADERS"
CHECK_CLIENT_CERTIFICATE = (
    "if it wants a client certificate, set OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY"
)
CHECK_RECEIVER = "check that the endpoint is an OTLP receiver, usually on port 4318 or 4317"
CHECK_SCHEME = "if that port has no TLS, start the endpoint with http://"
CHECK_SIZE = "raise the receiver's limit on the size of a request"
CHECK_TRUST = "check the host name, and name its authority in OTEL_EXPORTER_OTLP_CERTIFICATE"


@dataclass(frozen=True)
class Receipt:
    """The receiver took the request, but for `rejected` items. A message with 0 is a warning."""

    rejected: int = 0
    message: str = ""


class Prospect(Enum):
    transient = auto()
    permanent = auto()
    unsupported = auto()
    refused = auto()  # For what is in the request.
    too_large = auto()


@dataclass(frozen=True, repr=False)
class Failure:
    """`quoted` comes from the server or a library, and is not yet safe to show."""

    prospect: Prospect
    what: str
    quoted: str = ""
    remedy: str = ""
    retry_after_s: float | None = None


def nonsense(quoted: str = "") -> Failure:
    return Failure(Prospect.permanent, "gave an answer that is not OTLP", quoted, CHECK_RECEIVER)


def read_receipt(body: bytes, *, declared_protobuf: bool) -> Receipt | Failure:
    """The body of a successful answer. All three signals' responses share one layout."""
    receipt = _from_json(body) if body.lstrip().startswith(b"{") else None
    receipt = receipt or _from_protobuf(body, declared_protobuf)
    if receipt is None or receipt.rejected < 0:
        return nonsense(_text(body))
    return receipt


def _from_protobuf(body: bytes, declared: bool) -> Receipt | None:
    try:
        response = ExportTraceServiceResponse.FromString(body)
    except DecodeError:
        return None
    # Stray text can parse as unknown fields, so only a declared protobuf may have any.
    response.DiscardUnknownFields()
    if not declared and body.strip() and response.ByteSize() != len(body):
        return None
    return Receipt(response.partial_success.rejected_spans, response.partial_success.error_message)


def _from_json(body: bytes) -> Receipt | None:
    try:
        response = json.loads(body)
        partial = response.pop("partialSuccess", None) or response.pop("partial_success", None)
        fields = (partial or {}).items()
        rejected = sum(int(count or 0) for key, count in fields if key.startswith("rejected"))
        message = "".join(str(text or "") for key, text in fields if key.startswith("error"))
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    # Any web service can answer with some object. That must not pass for delivery.
    return None if response else Receipt(rejected, message)


def read_complaint(body: bytes) -> str:
    """The message of a `google.rpc.Status`, or else the body if it is text."""
    try:
        return status_pb2.Status.FromString(body).message or _text(body)
    except DecodeError:
        return _text(body)


def read_retry_delay_s(status: bytes) -> float | None:
    """The delay in a `google.rpc.Status`, if it has a RetryInfo."""
    retry = error_details_pb2.RetryInfo()
    try:
        if any(detail.Unpack(retry) for detail in status_pb2.Status.FromString(status).details):
            return float(retry.retry_delay.seconds + retry.retry_delay.nanos / 1e9)
    except DecodeError:
        pass
    return None


def _text(body: bytes) -> str:
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return ""
    return "a web page" if text.lstrip().startswith("<") else text
