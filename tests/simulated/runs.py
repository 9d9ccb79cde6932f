"""Made-up runs on Vortex, written as its runtime writes them, on a clock that the test moves."""

import contextlib
import dataclasses
from unittest import mock

from tests.driving import ROOT
from tests.scripted import MS, Script
from tests.store.test_stored_traces import unpacked
from warpforge._backends.vortex.errors import VortexError
from warpforge._journal import claims, current, simulation

DEVICE = simulation.Device(
    "Made-up Vortex", "simx", "2.3", 32, "imf", 2, 4, 4, 1 << 32, 16384, 64, ("dcache", "l2")
)


def real(folder):
    """SimX at commit 31e4765d, with 2 cores of 8 warps of 8 threads and an L2."""
    return unpacked(ROOT / "tests/fixtures/format-1/vortex.tar.gz", folder / "real")


def block(**slots):
    return [slots.get(f"at{slot}", 0) for slot in range(32)]


class Run(Script):
    """`slowness` is the host's time for a cycle."""

    def __init__(self, path, slowness=1000, **changes):
        super().__init__(path)
        self.device, self._slowness = dataclasses.replace(DEVICE, **changes), slowness

    @contextlib.contextmanager
    def recording(self):
        token = current.SPAN.set(self._open[-1])
        with self._clock(), mock.patch.object(current, "writer", return_value=self.writer):
            yield
        current.SPAN.reset(token)

    def observe_a_gpu(self):
        claims.claim_device(self.writer.trace, "made-up")  # So that its key is taken.
        self.observe()

    def simulate(self, name, cycles, grid=1):
        cores = [block(at0=cycles // 2, at2=10), block(at0=cycles, at2=30)]
        with self.recording(), simulation.launch(self.device, name, (grid, 1, 1), (4, 1, 1)) as it:
            start = self.now
            self.wait(cycles * self._slowness)
            it.ran(start, self.now, simulation.decode(self.device, {None: cores}))

    def copy(self, size_bytes):
        with self.recording(), simulation.copy(self.device, simulation.UPLOAD, size_bytes):
            self.wait(MS)

    def fail(self, name):
        with (
            self.recording(),
            contextlib.suppress(VortexError),
            simulation.launch(self.device, name),
        ):
            raise VortexError("a read of 0x10", 700)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


def stepped(path, kernels, steps=2, **options):
    with Run(path, **options) as run:
        run.simulate("set_up", 500)
        for _ in range(steps):
            with run.span("step"):
                run.copy(1 << 20)
                for name, cycles in kernels.items():
                    run.simulate(name, cycles) if cycles else run.fail(name)
    return path
