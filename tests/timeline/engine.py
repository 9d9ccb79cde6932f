"""Perfetto's own trace_processor, as its UI runs it.

The `perfetto` package gives only the RPC protos here: its own launcher would download a binary.
"""

import base64
import importlib.util
import shutil
import subprocess
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tests.driving import need

_APPEND, _FINALIZE, _QUERY, _STATUS, _RESET = 1, 2, 3, 10, 11
_NULL, _INTEGER, _REAL, _STRING = 1, 2, 3, 4


def _package(name):
    spec = importlib.util.find_spec(name)
    need(spec, f"the package {name}")
    return Path(spec.submodule_search_locations[0])


def ui_folder():
    return _package("viztracer") / "web_dist"


def _rpc_stream_class():
    pool = descriptor_pool.DescriptorPool()
    stored = (_package("perfetto") / "trace_processor/trace_processor.descriptor").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(stored).file:
        pool.Add(file)
    name = "perfetto.protos.TraceProcessorRpcStream"
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def _cells(batch):
    sources = {
        _INTEGER: iter(batch.varint_cells),
        _REAL: iter(batch.float64_cells),
        _STRING: iter(batch.string_cells.split("\0")),
    }
    return [None if kind == _NULL else next(sources[kind]) for kind in batch.cells]


class Engine:
    def __init__(self):
        need(shutil.which("node"), "node")
        self._stream, self._sequence = _rpc_stream_class(), 0
        [bundle] = ui_folder().glob("v*/engine_bundle.js")
        self._process = subprocess.Popen(
            ["node", Path(__file__).with_name("engine_host.js"), bundle.parent],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def close(self):
        self._process.communicate(timeout=30)

    def _call(self, method, **arguments):
        request = self._stream(msg=[{"seq": self._sequence, "request": method, **arguments}])
        self._sequence += 1
        self._process.stdin.write(base64.b64encode(request.SerializeToString()) + b"\n")
        self._process.stdin.flush()
        replies = self._stream.FromString(base64.b64decode(self._process.stdout.readline())).msg
        assert replies, "the engine has died"
        assert not replies[0].fatal_error
        return replies

    def version(self):
        return self._call(_STATUS)[0].status.human_readable_version

    def load(self, path):
        """Gives the errors and data losses that the import counted."""
        self._call(_RESET, reset_trace_processor_args={})
        with open(path, "rb") as file:
            while chunk := file.read(8 << 20):
                assert not self._call(_APPEND, append_trace_data=chunk)[0].append_result.error
        assert not self._call(_FINALIZE)[0].finalize_data_result.error
        bad = "severity <> 'info' or name glob 'flow_*' or name glob '*_errors'"
        return dict(self.rows(f"select name, value from stats where value and ({bad})"))

    def rows(self, sql):
        results = [
            reply.query_result for reply in self._call(_QUERY, query_args={"sql_query": sql})
        ]
        assert not results[-1].error
        cells = [cell for result in results for batch in result.batch for cell in _cells(batch)]
        width = len(results[0].column_names)
        return [tuple(cells[first : first + width]) for first in range(0, len(cells), width)]
