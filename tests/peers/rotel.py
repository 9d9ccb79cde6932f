"""rotel, a collector in Rust that shares no code with the Collector."""

import contextlib

from tests.peers.processes import free_ports, program, running


@contextlib.contextmanager
def rotel(receiver):
    """Forwards all that it gets to a `ReceiverDouble`. Gives its own URL for each protocol."""
    agent = program("python/lib/*/site-packages/rotel/rotel-agent")
    ports = grpc, http = free_ports(2)
    options = {
        "otlp-grpc-endpoint": f"127.0.0.1:{grpc}",
        "otlp-http-endpoint": f"127.0.0.1:{http}",
        "otlp-exporter-endpoint": receiver.url,
        "otlp-exporter-protocol": receiver.protocol.split("/")[0],
        "otlp-exporter-request-timeout": "60s",
    }
    flags = [f"--{key}={value}" for key, value in options.items()]
    # It batches by count, and 8,192 kernel spans pass the 4 MiB that the next receiver takes.
    with running([agent, "start", "--disable-batching", *flags], ports):
        yield {"grpc": f"http://127.0.0.1:{grpc}", "http/protobuf": f"http://127.0.0.1:{http}"}
