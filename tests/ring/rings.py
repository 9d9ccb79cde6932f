"""Made-up rings on a clock that the test turns, with limits far below those that users may give."""

import contextlib
from time import monotonic, sleep
from unittest import mock

import warpforge
from tests.synthetic import gpu_kernel
from warpforge._journal import host
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._store import writer_projector
from warpforge._store.projector import Projector
from warpforge._store.ring import Ring
from warpforge._store.ring_survey import size_bytes
from warpforge._store.verify import verify

SECOND = 10**9
LAUNCHES = 4


def wait_until(condition):
    deadline = monotonic() + 100
    while not condition():
        assert monotonic() < deadline
        sleep(0.05)


class Rank:
    """Each step takes a second and a segment. Its kernels arrive in the next one."""

    def __init__(self, job, device=None):
        self.writer = writer = FileWriter(job.trace, "program", ["made-up"], b"")
        writer._segment_age_ns = SECOND // 2
        self._calls, self._late = 0, []
        if device is not None:
            writer.emit("device", device, device=device, device_name="Made up", claimed=1)
        writer.emit("window_begin", 1, window=1, time=host.now(), observer="made up")
        self._run = writer.span_begin(0, b"run", None, None)

    def confirm(self):
        for call, time in self._late:
            gpu_kernel(self.writer, f"k{call % 3}", time + 9, time + 99, correlation=call)
        self._late = []

    def begin(self, number, name=b"step"):
        self._step = self.writer.span_begin(self._run, name, b'{"step": %d}' % number, None)
        self.confirm()
        for _ in range(LAUNCHES):
            self._calls += 1
            self._late.append((call := self._calls, time := host.now()))
            fields = {"category": "launch", "span_source": "launch", "name": "cuLaunchKernel"}
            span = self.writer._span_id(self._step)
            self.writer.emit(
                "call_begin", call=call, correlation=call, time=time, span=span, **fields
            )
            self.writer.emit("call_end", call=call, time=host.now())

    def end(self):
        self.writer.span_end(self._step, self._run, None)

    def close(self):
        self.confirm()
        self.writer.span_end(self._run, 0, None)
        self.writer.emit("window_end", window=1, time=host.now())
        self.writer.close("exited", 0)


class Job:
    def __init__(self, path, stack, **upkeep):
        self.trace, self.steps, self._now = TraceFolder(path), 0, host.now()
        self.trace.create(overwrite=False, overwrite_hint="")
        Upkeep(max_size_bytes=10**9, **upkeep).save(self.trace)
        stack.enter_context(mock.patch.object(host, "now", self._tick))
        stack.enter_context(mock.patch.object(writer_projector, "PART_SEGMENTS", 2))
        stack.enter_context(mock.patch("os.fsync"))
        self.projector = stack.enter_context(Projector(self.trace))
        self._stack = stack

    def _tick(self):
        self._now += 1000
        return self._now

    def wait(self, seconds):
        self._now += int(seconds * SECOND)

    def rank(self, device=None):
        made = Rank(self, device)
        self._stack.callback(made.writer.abandon)
        return made

    def run(self, ranks, steps, *, lasting_s=0.1, project=True):
        for _ in range(steps):
            for rank in ranks:
                rank.begin(self.steps)
            self.wait(lasting_s)
            for rank in ranks:
                rank.end()
            self.wait(0.9)
            self.steps += 1
        if project:
            self.project()

    def project(self):
        self.projector.step(tail=True)

    def tend(self, **limits):
        Ring(self.trace, Upkeep(**limits)).tend(last=True)

    def shrink(self, by_bytes):
        """Tend with the size limit that asks for this much. Returns the size aimed at."""
        target = size_bytes(self.trace) - by_bytes
        self.tend(max_size_bytes=target * 8 // 7)
        return target

    def table(self, name):
        with warpforge.open(self.trace.path) as opened:
            return opened.table(name).to_pylist()

    def steps_left(self, slot=0):
        """Those whose kernels are there."""
        kernels = [row for row in self.table("kernels") if row["process_id"] == slot]
        return sorted(
            {((row["correlation_id"] & (1 << 38) - 1) - 1) // LAUNCHES for row in kernels}
        )

    def damage(self):
        verdict = verify(self.trace)
        return verdict.journal_damage + verdict.table_damage


@contextlib.contextmanager
def jobs(folder):
    with contextlib.ExitStack() as stack:
        yield lambda name="trace", **upkeep: Job(folder / name, stack, **upkeep)
