"""Jaeger and its UI.

conda-forge's is older than Jaeger's OTLP receiver, so decoded spans are relayed in Jaeger's own
Thrift format, which has links where Zipkin's has none. To look at a trace, with the port printed:

    python -m tests.peers.jaeger TRACE [options of `warpforge export`]
"""

import contextlib
import json
import struct
import sys
import time

from tests.doubles.otlp_receiver_double import ReceiverDouble
from tests.driving import cli
from tests.peers.processes import eventually, fetch, free_ports, program, running

_LISTENERS = (
    "query.http-server.",
    "collector.http-server.",
    "admin.http.",
    "collector.grpc-server.",
    "query.grpc-server.",
    "http-server.",
    "processor.jaeger-binary.server-",
    "processor.jaeger-compact.server-",
    "processor.zipkin-compact.server-",
)
_BOOL, _DOUBLE, _I32, _I64, _STRING, _STRUCT, _LIST = 2, 4, 8, 10, 11, 12, 15
_CHILD_OF, _FOLLOWS_FROM = 0, 1


def _record(*fields):
    """A Thrift struct. Fields are (type, bytes) or None, and are numbered from 1."""
    present = [(number, field) for number, field in enumerate(fields, 1) if field]
    return b"".join(struct.pack(">bh", kind, at) + data for at, (kind, data) in present) + b"\0"


def _i32(number):
    return _I32, struct.pack(">i", number)


def _i64(number):
    return _I64, struct.pack(">q", number)


def _id(digits):
    return _I64, bytes.fromhex(digits) or bytes(8)


def _string(text):
    return _STRING, struct.pack(">i", len(data := text.encode())) + data


def _list(records):
    return _LIST, struct.pack(">bi", _STRUCT, len(records)) + b"".join(records)


def _tag(key, value):
    match value:
        case float():
            kind, field = 1, (_DOUBLE, struct.pack(">d", value))
        case bool():
            kind, field = 2, (_BOOL, bytes([value]))
        case int():
            kind, field = 3, _i64(value)
        case _:
            text = value if isinstance(value, str) else json.dumps(value, default=repr)
            kind, field = 0, _string(text)
    return _record(_string(key), _i32(kind), *[None] * kind, field)


def _tags(attributes):
    return _list([_tag(key, value) for key, value in attributes.items()])


def _reference(kind, trace_id, span_id):
    return _record(_i32(kind), _id(trace_id[16:]), _id(trace_id[:16]), _id(span_id))


def _span(span):
    trace_id, parent, start_ns = (
        span[key] for key in ("trace_id", "parent_span_id", "start_time_unix_nano")
    )
    references = [_reference(_CHILD_OF, trace_id, parent)] if parent else []
    references += [_reference(_FOLLOWS_FROM, to["trace_id"], to["span_id"]) for to in span["links"]]
    failed = {"error": True, "otel.status_description": span["status"]["message"]}
    logs = [
        _record(_i64(at["time_unix_nano"] // 1000), _tags({"event": at["name"]} | at["attributes"]))
        for at in span["events"]
    ]
    return _record(
        *map(_id, (trace_id[16:], trace_id[:16], span["span_id"], parent)),
        _string(span["name"]),
        _list(references),
        _i32(1),  # Sampled.
        _i64(start_ns // 1000),
        _i64((span["end_time_unix_nano"] - start_ns) // 1000),
        _tags(span["attributes"] | (failed if span["status"]["code"] == 2 else {})),
        _list(logs),
    )


class Jaeger:
    """The UI is at `url`, and a trace's page at `url`/trace/ID."""

    def __init__(self, query_port, collector_port):
        self.url = f"http://127.0.0.1:{query_port}"
        self._intake = f"http://127.0.0.1:{collector_port}/api/traces"

    def load(self, spans):
        """Takes `ReceiverDouble.spans()`, and returns once the last of them can be read."""
        by_resource = {}
        for span in spans:
            by_resource.setdefault(repr(span["resource"]), []).append(span)
        for group in by_resource.values():
            resource = dict(group[0]["resource"])
            # Between hosts, a kernel that outlasts its span gets a warning about clocks. Jaeger 2
            # tells hosts by their name, and this one only by `ip`.
            resource.setdefault("ip", resource.get("host.name", ""))
            process = _record(_string(resource.pop("service.name", "unknown")), _tags(resource))
            batch = _record((_STRUCT, process), _list([_span(span) for span in group]))
            fetch(self._intake, batch, "application/x-thrift")
            assert eventually(lambda last=group[-1]: self._holds(last))

    def spans(self, trace_id):
        """As the UI gets them: times in microseconds."""
        return fetch(f"{self.url}/api/traces/{trace_id}")["data"][0]["spans"]

    def _holds(self, span):
        with contextlib.suppress(OSError):  # 404, until the first span of its trace is stored.
            return span["span_id"] in [each["spanID"] for each in self.spans(span["trace_id"])]
        return False


@contextlib.contextmanager
def jaeger():
    ports = free_ports(len(_LISTENERS))
    command = [program("conda/bin/jaeger-all-in-one")]
    command += [
        f"--{name}host-port=127.0.0.1:{port}" for name, port in zip(_LISTENERS, ports, strict=True)
    ]
    # Its default queue drops all but 2,000 spans of a burst. One worker stores them in order.
    command += ["--collector.queue-size=1000000", "--collector.num-workers=1"]
    own_tracing = {"JAEGER_DISABLED": "true", "JAEGER_AGENT_PORT": str(ports[7])}
    with running(command, ports[:2], **own_tracing):
        yield Jaeger(*ports[:2])


def _show(trace, *options):
    with ReceiverDouble() as receiver, jaeger() as peer:
        result = cli("export", trace, "--to", "otlp", "--endpoint", receiver.url, *options)
        if result.returncode:
            sys.exit(result.stderr)
        peer.load(spans := receiver.spans())
        print(f"{peer.url}/trace/{spans[0]['trace_id']}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            time.sleep(86_400)


if __name__ == "__main__":
    _show(*sys.argv[1:])
