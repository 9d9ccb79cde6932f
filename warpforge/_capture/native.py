"""The native collector, loaded by ctypes, as a journal writer."""

import atexit
import contextvars
import ctypes
import functools
import os
import sys
import time
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from warpforge._capture import external_ids
from warpforge._journal.current import SPAN
from warpforge._journal.layout import TraceFolder
from warpforge._journal.writer import Numbers, Writer
from warpforge._resources import COLLECTOR_LIBRARY
from warpforge._schema.events import Event

_ABI = 10
# Name: result and arguments. The first group can wait, so it lets go of the GIL.
_SLOW: dict[str, tuple[Any, ...]] = {
    "wf_start": (c_int, c_char_p, c_int, c_char_p, c_size_t),
    "wf_stop": (None,),
    "wf_pause": (None, c_int, c_uint64),
    "wf_start_context": (c_int, c_int64, c_char_p),
    "wf_stop_context": (None, c_int64, c_uint64),
    "wf_sample_now": (None,),
    "wf_sample_totals": (None, c_void_p, c_int),
    "wf_next_question": (c_uint64, c_int64, c_void_p),
    "wf_answer": (None, c_uint64, c_char_p),
    "wf_emit_many": (None, c_int, c_char_p, c_size_t, c_size_t),
    "wf_probe": (c_int, c_char_p, c_size_t),
    "wf_salt_refuse": (None, c_char_p, c_char_p),
}
_QUICK: dict[str, tuple[Any, ...]] = {
    "wf_span_functions": (ctypes.py_object,),
    "wf_gc_callback": (ctypes.py_object,),
    "wf_ticket": (c_uint64,),
    "wf_has_arrived": (c_int, c_uint64),
    "wf_current_span": (c_uint64,),
    "wf_change_external": (None, c_void_p, c_int64, c_uint64, c_uint64),
    "wf_next_kernel_id": (c_uint64,),
    "wf_observes_gpu": (c_int,),
    "wf_skips_gpu": (c_int,),
    "wf_number_launches": (c_int, c_uint64),
    "wf_emit": (None, c_int64, c_int, c_char_p, c_size_t, c_void_p, c_void_p),
    "wf_salt_level": (c_int, c_char_p),
    "wf_salt_pick": (c_int, c_void_p, c_void_p, c_uint, c_uint, c_uint),
    "wf_salt_expect": (None,),
    "wf_watch_variable": (c_int, c_void_p, c_int64, c_void_p, c_uint64),
}


class NoCollector(Exception):  # noqa: N818 - it is a state of affairs, not a fault
    """Says why native capture is not available."""


def is_ours(path: str) -> bool:
    return os.path.basename(path) == os.path.basename(COLLECTOR_LIBRARY)


def library_path() -> str:
    """Under `warpforge run`, the launcher's collector: the driver loads that one, so we must."""
    injected = os.environ.get("CUDA_INJECTION64_PATH", "")
    return injected if is_ours(injected) else COLLECTOR_LIBRARY


class Collector:
    def __init__(self, path: str) -> None:
        self.path = path
        slow, quick = ctypes.CDLL(path), ctypes.PyDLL(path)
        if slow.wf_abi() != _ABI:
            raise NoCollector(f"{path} belongs to another version of WarpForge")
        self.functions: dict[str, Any] = {}
        for library, signatures in ((slow, _SLOW), (quick, _QUICK)):
            for name, (result, *arguments) in signatures.items():
                function = self.functions[name] = library[name]
                function.restype, function.argtypes = result, arguments

    def probe(self) -> tuple[bool, str]:
        """Whether there is a CUPTI that it can read, and which, or why not."""
        answer = ctypes.create_string_buffer(1024)
        found = self.functions["wf_probe"](answer, len(answer))
        return bool(found), os.fsdecode(answer.value)

    @functools.cached_property
    def follows_tasks(self) -> bool:
        """Have the collector read each launch's span from the running task; say if it can."""
        # Free-threaded builds have larger objects.
        if sys.version_info >= (3, 15) or object.__basicsize__ != 16:
            return False
        context, watch = contextvars.Context(), self.functions["wf_watch_variable"]

        def check() -> bool:
            SPAN.set(1 << 40)
            return bool(watch(id(SPAN), hash(SPAN), id(context), 1 << 40))

        atexit.register(watch, None, 0, None, 0)  # Thread states are freed after this.
        return context.run(check)


@functools.cache
def _load(path: str) -> Collector:
    return Collector(path)


def collector() -> Collector:
    if sys.platform != "linux" or sys.implementation.name != "cpython":
        raise NoCollector("native capture needs Linux and CPython")
    path = library_path()
    if not os.path.exists(path):
        raise NoCollector(
            "this install has no native collector: install the wheel, or install again where "
            "there is a C++ compiler"
        )
    try:
        return _load(path)
    except (OSError, AttributeError) as error:
        raise NoCollector(f"the native collector does not load: {error}") from error


class NativeWriter(Writer):
    def __init__(self, trace: TraceFolder, collector: Collector) -> None:
        self.trace = trace
        self._collector, self.functions = collector, collector.functions
        self.span_begin, self.span_end = self.functions["wf_span_functions"]()
        self.gc_callback = self.functions["wf_gc_callback"]()

    def start(self, *, all_calls: bool, facts: bytes) -> bool:
        """False if the journal cannot be written, which the collector has then said."""
        _ = self._collector.follows_tasks
        external_ids.report_to(self.functions["wf_change_external"])
        path = os.fsencode(self.trace.path)
        return bool(self.functions["wf_start"](path, all_calls, facts, len(facts)))

    def current_span(self) -> int:
        return int(self.functions["wf_current_span"]())

    def next_kernel_id(self) -> int:
        return int(self.functions["wf_next_kernel_id"]())

    def write(
        self, event: Event, numbers: Numbers, texts: Sequence[bytes | None], key: int | None
    ) -> None:
        record = event.layout.pack(*numbers)
        strings = (c_char_p * len(texts))(*texts)
        sizes = (c_size_t * len(texts))(*(len(text or b"") for text in texts))
        emit = self.functions["wf_emit"]
        emit(-1 if key is None else key, event.id, record, len(record), strings, sizes)

    def write_many(self, event: Event, records: bytes) -> None:
        size = event.layout.size
        self.functions["wf_emit_many"](event.id, records, size, len(records) // size)

    def observes_gpu(self) -> bool:
        return bool(self.functions["wf_observes_gpu"]())

    def skips_gpu(self) -> bool:
        return self.paused or bool(self.functions["wf_skips_gpu"]())

    def number_launches(self, first: int) -> bool:
        return bool(self.functions["wf_number_launches"](first))

    def pause(self, paused: bool, patience_s: float) -> None:
        super().pause(paused, patience_s)
        self.functions["wf_pause"](paused, round(1e9 * patience_s))

    def drain(self, patience_s: float) -> None:
        ticket, deadline = self.functions["wf_ticket"](), time.monotonic() + patience_s
        while not self.functions["wf_has_arrived"](ticket) and time.monotonic() < deadline:
            time.sleep(0.002)

    def stop(self) -> None:
        self.functions["wf_stop"]()

    def abandon(self) -> None:
        """The collector's own fork handler has seen to it."""
