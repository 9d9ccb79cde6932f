"""An OTLP/HTTP receiver on 127.0.0.1, in a process of its own, that counts the spans it gets."""

import contextlib
import multiprocessing
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.sharedctypes import Synchronized

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@contextlib.contextmanager
def receiver(*, parse: bool = True) -> Iterator[tuple[str, Synchronized]]:
    """Gives its URL and its count. It parses with the official protos, or only reads."""
    context = multiprocessing.get_context("fork")
    count = context.Value("q", 0)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            if parse and self.path == "/v1/traces":
                resources = ExportTraceServiceRequest.FromString(body).resource_spans
                count.value += sum(len(s.spans) for r in resources for s in r.scope_spans)
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        process = context.Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", count
        finally:
            process.kill()
