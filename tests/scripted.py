"""Made-up journals on a clock that the test moves, so that hours pass in no time."""

import contextlib
import os
from functools import partial
from unittest import mock

from tests.synthetic import gpu_kernel, new_writer
from warpforge._journal import expiry, host
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.layout import TraceFolder

MS, S = 10**6, 10**9


class Script:
    """One writer's. As in any recording, a segment ends with the first event after 30 s."""

    def __init__(self, path, *, joins=False, now=10**12):
        self.path, self.now, self._open, self._calls = path, now, [0], 0
        with self._clock():
            trace = TraceFolder(path)
            self.writer = FileWriter(trace, "program", ["r"], b"") if joins else new_writer(path)

    def _clock(self):
        return mock.patch.object(host, "now", partial(getattr, self, "now"))

    def emit(self, kind, key=None, **fields):
        with self._clock():
            self.writer.emit(kind, key, **fields)

    def observe(self, window=1):
        self.emit("device", 0, device=0, device_name="Made-up GPU", backend="nvidia", claimed=1)
        self.emit("window_begin", window, window=window, time=self.now)

    def look_away(self, window):
        self.emit("window_end", window=window, time=self.now)
        del self.writer._standing["window_begin", window]

    def wait(self, duration_ns):
        """With a sign of life at least every 10 s."""
        until = self.now + duration_ns
        while self.now < until:
            self.now = min(until, self.now + 10 * S)
            with self._clock():
                self.writer.tend()

    def begin(self, name):
        with self._clock():
            self._open.append(self.writer.span_begin(self._open[-1], name.encode(), None, None))

    def leave(self):
        """Goes on outside the innermost span, which stays open. Gives a function to end it."""
        token = self._open.pop()

        def end():
            with self._clock():
                self.writer.span_end(token, 0, None)

        return end

    @contextlib.contextmanager
    def span(self, name, duration_ns=0):
        self.begin(name)
        yield
        self.wait(duration_ns)
        self.leave()()

    @property
    def _span(self):
        return self.writer._span_id(self._open[-1])

    def launch(self, name):
        """Gives a function that makes its kernel end now."""
        self._calls = call = self._calls + 1
        began, about = self.now, {"category": "launch", "span_source": "launch", "span": self._span}
        names = {"name": "cuLaunchKernel", "kernel_name": name}
        self.emit("call_begin", call=call, correlation=call, time=began, **names, **about)
        self.emit("call_end", call=call, time=began + 1)

        def finish():
            with self._clock():
                gpu_kernel(self.writer, name, began + 1, self.now, correlation=call)

        return finish

    def kernel(self, name, duration_ns=MS):
        finish = self.launch(name)
        self.wait(duration_ns)
        finish()

    def log(self, message):
        self.emit("log", time=self.now, span=self._span, message=message, source="event")

    def close(self):
        with self._clock():
            self.writer.close("exited", 0)


def expire(path, first, last, slot=0):
    """As a ring does: the record, and then the files."""
    trace = TraceFolder(path)
    record = expiry.load(trace, slot)
    record.add(expiry.Expired([[first, last]], last - first + 1, None))
    expiry.save(trace, slot, record)
    for number in range(first, last + 1):
        for suffix in (".wfj", ".wfz"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(trace.segment(slot, number, suffix))
