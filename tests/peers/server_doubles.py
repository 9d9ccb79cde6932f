"""The two servers behind `ReceiverDouble`, which turn its answers into bytes."""

import contextlib
import functools
import gzip
import http.server
import socket
import socketserver
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from google.rpc import error_details_pb2, status_pb2

_SERVICES = {
    "traces": "trace.v1.TraceService",
    "metrics": "metrics.v1.MetricsService",
    "logs": "logs.v1.LogsService",
}
_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "UNIMPLEMENTED",
    405: "UNIMPLEMENTED",
    413: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    **dict.fromkeys((429, 502, 503, 504), "UNAVAILABLE"),
}


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        length = int(self.headers["content-length"])
        body = self.rfile.read(length)
        signal = urlsplit(self.path).path.rpartition("/v1/")[2]
        if len(body) < length:
            raise ConnectionError
        if signal not in _SERVICES:
            return self.send_error(404)
        if self.headers["content-type"] != "application/x-protobuf":
            return self.send_error(415)
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        peer = str(self.client_address)
        answer, reply = self.server.double.receive(signal, body, headers, self.path, peer)
        if answer.fault:
            return self._misbehave(answer.fault)
        if reply is None:
            reply = status_pb2.Status(message=answer.message).SerializeToString()
        self.send_response(answer.status)
        for name, value in ({"content-type": "application/x-protobuf"} | answer.headers).items():
            self.send_header(name, value)
        if answer.retry_after is not None:
            self.send_header("retry-after", str(answer.retry_after))
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        return self.wfile.write(reply)

    def _misbehave(self, fault):
        self.close_connection = True
        if fault == "cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n")
        elif fault != "drop":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            pause_s, size_bytes = (0.02, 1) if fault == "drip" else (0, 1 << 16)
            while not self.server.stopping.wait(pause_s):
                self.wfile.write(b" " * size_bytes)


class HttpServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, double):
        super().__init__(("127.0.0.1", double.port), _Handler)
        self.double, self.stopping, self.port = double, double.stopping, self.server_address[1]
        self._connections, self._context = [], None
        if double.tls:
            self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._context.load_cert_chain(double.tls.server, double.tls.server_key)
            if double.mutual:
                self._context.verify_mode = ssl.CERT_REQUIRED
                self._context.load_verify_locations(double.tls.authority)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def get_request(self):
        connection, address = super().get_request()
        if self._context:
            connection = self._context.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        self._connections.append(connection)
        return connection, address

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError):
            super().finish_request(request, client_address)

    def stop(self):
        self.shutdown()
        self.server_close()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)


class GrpcServer:
    """gRPC's own limit on a message is the Collector's: 4 MiB, uncompressed."""

    def __init__(self, double):
        import grpc

        self._double, self._codes = double, grpc.StatusCode
        handlers = [
            grpc.method_handlers_generic_handler(
                f"opentelemetry.proto.collector.{service}",
                {
                    "Export": grpc.unary_unary_rpc_method_handler(
                        functools.partial(self._on, signal)
                    )
                },
            )
            for signal, service in _SERVICES.items()
        ]
        options = [("grpc.so_reuseport", 0)]
        self._server = grpc.server(ThreadPoolExecutor(64), handlers, options=options)
        address = f"127.0.0.1:{double.port}"
        if tls := double.tls:
            credentials = grpc.ssl_server_credentials(
                [(tls.server_key.read_bytes(), tls.server.read_bytes())],
                tls.authority.read_bytes() if double.mutual else None,
                double.mutual,
            )
            self.port = self._server.add_secure_port(address, credentials)
        else:
            self.port = self._server.add_insecure_port(address)
        self._server.start()

    def _on(self, signal, body, context):
        headers = dict(context.invocation_metadata())
        answer, reply = self._double.receive(signal, body, headers, "", context.peer())
        if answer.fault:
            context.cancel()
            return b""
        if answer.status == 200:
            return reply
        code = self._codes[_CODES.get(answer.status, answer.status)]
        if answer.retry_after is not None:
            retry = error_details_pb2.RetryInfo()
            retry.retry_delay.FromNanoseconds(int(answer.retry_after * 1e9))
            status = status_pb2.Status(code=code.value[0], message=answer.message)
            status.details.add().Pack(retry)
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        return context.abort(code, answer.message)

    def stop(self):
        self._server.stop(0).wait(10)
