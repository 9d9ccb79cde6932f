"""One attempt at a time over OTLP/gRPC. Bodies pass through as bytes."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from warpforge._exporters.otlp.transport import answers
from warpforge._exporters.otlp.transport.answers import Failure, Prospect, Receipt
from warpforge._exporters.otlp.transport.settings import Destination, Signal, authority


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """gRPC's core logs to standard error, at a level that it reads once from the environment.

    The variable is taken away again, as the traced program may use gRPC and inherits ours.
    """
    unset = "GRPC_VERBOSITY" not in os.environ
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        yield
    finally:
        if unset:
            del os.environ["GRPC_VERBOSITY"]


with _quietly():
    import grpc

    grpc.insecure_channel("localhost").close()  # Starts the core. It connects to nothing.

_SERVICES = {
    Signal.traces: "trace.v1.TraceService",
    Signal.metrics: "metrics.v1.MetricsService",
    Signal.logs: "logs.v1.LogsService",
}
_RETRYABLE = {
    "ABORTED",
    "CANCELLED",
    "DATA_LOSS",
    "DEADLINE_EXCEEDED",
    "OUT_OF_RANGE",
    "UNAVAILABLE",
}
_PROSPECTS = {"UNIMPLEMENTED": Prospect.unsupported, "INVALID_ARGUMENT": Prospect.refused}
_REMEDIES = {
    "PERMISSION_DENIED": answers.CHECK_CREDENTIALS,
    "RESOURCE_EXHAUSTED": answers.CHECK_SIZE,
    "UNAUTHENTICATED": answers.CHECK_CREDENTIALS,
}
_USE_HTTP = "if that port is for HTTP, use --protocol http/protobuf"
# The core reports every failure to connect as UNAVAILABLE, and only its wording tells them apart.
_CONNECTION_FAULTS = {
    "connection refused": Failure(
        Prospect.transient, "refused the connection", remedy=answers.CHECK_ADDRESS
    ),
    "http1.x server|expected settings frame|alpn": Failure(
        Prospect.permanent, "does not speak gRPC", remedy=_USE_HTTP
    ),
    "certificate_verify_failed|verification check failed|not in peer certificate": Failure(
        Prospect.permanent, "has a TLS certificate that is not trusted", remedy=answers.CHECK_TRUST
    ),
    "wrong_version_number": Failure(
        Prospect.permanent, "does not speak TLS", remedy=answers.CHECK_SCHEME
    ),
}


class GrpcLink:
    def __init__(self, destination: Destination, signal: Signal) -> None:
        self._destination = destination
        self._method = f"/opentelemetry.proto.collector.{_SERVICES[signal]}/Export"
        self._channel: Any = None
        self._interrupted = False

    def post(self, body: bytes) -> Receipt | Failure:
        try:
            channel = self._channel = self._channel or _open(self._destination)
            if self._interrupted:
                channel.close()
            answer = channel.unary_unary(self._method)(body, metadata=self._destination.headers)
        except grpc.RpcError as error:
            # A channel that failed to connect backs off by itself, for up to two minutes.
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                self.close()
            return _explain(error, self._destination)
        except (OSError, ValueError) as error:
            return Failure(Prospect.permanent, "could not be called", str(error))
        if answer is None:
            return answers.nonsense()
        return answers.read_receipt(answer, declared_protobuf=True)

    def interrupt(self) -> None:
        """From any thread: ends `post`, and this link's use."""
        self._interrupted = True
        self.close()

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()


def _open(destination: Destination) -> Any:
    options: dict[str, int | str] = {
        "grpc.primary_user_agent": answers.USER_AGENT,
        "grpc.max_receive_message_length": answers.MAX_ANSWER_BYTES,
        "grpc.enable_retries": 0,
        "grpc.enable_http_proxy": int(destination.proxy is not None),
        # Or a new channel would inherit the back-off of another to the same address.
        "grpc.use_local_subchannel_pool": 1,
    }
    if proxy := destination.proxy:
        user = f"{quote(proxy.credentials, safe=':')}@" if proxy.credentials else ""
        options["grpc.http_proxy"] = f"http://{user}{authority(proxy.host, proxy.port)}"
    target = f"dns:///{authority(destination.host, destination.port)}"
    compression = grpc.Compression.Gzip if destination.gzip else None
    if not destination.secure:
        return grpc.insecure_channel(target, list(options.items()), compression)
    files = (destination.certificate, destination.client_key, destination.client_certificate)
    credentials = grpc.ssl_channel_credentials(
        *(Path(file).read_bytes() if file else None for file in files)
    )
    return grpc.secure_channel(target, credentials, list(options.items()), compression)


def _explain(error: Any, destination: Destination) -> Failure:
    code, details = error.code().name, error.details() or ""
    if code == "UNAVAILABLE" and details.lower().startswith("failed to connect"):
        return _explain_connection(details, destination)
    status = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    delay_s = answers.read_retry_delay_s(status)
    what = f"answered {code}"
    if code in _RETRYABLE or (code == "RESOURCE_EXHAUSTED" and delay_s is not None):
        return Failure(Prospect.transient, what, details, retry_after_s=delay_s)
    prospect = _PROSPECTS.get(code, Prospect.permanent)
    # The code can also mean a quota, or an answer that is too large for this end.
    if code == "RESOURCE_EXHAUSTED" and "larger than" in details and "CLIENT" not in details:
        prospect = Prospect.too_large
    return Failure(prospect, what, details, _REMEDIES.get(code, ""))


def _explain_connection(details: str, destination: Destination) -> Failure:
    for wording, failure in _CONNECTION_FAULTS.items():
        if re.search(wording, details, re.IGNORECASE):
            return failure
    remedy = "check the protocol, and http:// against https://"
    if destination.secure and not destination.client_certificate:
        remedy = f"{remedy}; {answers.CHECK_CLIENT_CERTIFICATE}"
    what = "cannot be reached" + (" through the proxy" if destination.proxy else "")
    return Failure(Prospect.transient, what, details.rpartition("last error: ")[2], remedy)
