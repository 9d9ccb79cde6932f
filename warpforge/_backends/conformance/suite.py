"""The thirteen parts, and running one."""

import time
from collections.abc import Callable
from typing import NamedTuple

from warpforge._backends.conformance import addressing, arithmetic, divergence
from warpforge._backends.conformance.bench import Bench
from warpforge._backends.conformance.runner import Runner
from warpforge._backends.conformance.shapes import Shapes
from warpforge._backends.selftest import Size
from warpforge._resources import resource


class Part(NamedTuple):
    name: str
    file: str
    check: Callable[[Bench], None]

    @property
    def path(self) -> str:
        return resource("kernels", "conformance", self.file)


class Outcome(NamedTuple):
    cases: int
    failures: list[str]  # At most one for each case.
    notes: list[str]
    cycles: int | None  # Of all its launches, if it passed and the device counts them.
    wall_ns: int  # With compiling, and the reference.
    faulted: bool  # A call failed, after which a GPU may refuse all others in this process.


PARTS = [
    Part("memory round trip", "memory.hip", addressing.memory),
    Part("vector add", "vector_add.hip", arithmetic.vector_add),
    Part("end-to-end demo", "demo.hip", arithmetic.demo),
    Part("SGEMM", "sgemm.hip", arithmetic.sgemm),
    Part("tiled SGEMM", "tiled_sgemm.hip", arithmetic.tiled_sgemm),
    Part("dot product", "dot.hip", arithmetic.dot),
    Part("ReLU", "relu.hip", arithmetic.relu),
    Part("3-D convolution", "convolution.hip", arithmetic.convolution),
    Part("fences", "fences.hip", addressing.fences),
    Part("3-D grid indexing", "grid.hip", addressing.grid),
    Part("divergent control flow", "divergence.hip", divergence.divergence),
    Part("FMA chains", "fma_chain.hip", arithmetic.fma_chain),
    Part("indirect memory", "indirect.hip", addressing.indirect),
]


def run(
    part: Part, runner: Runner, size: Size, starting: Callable[[str], None] = lambda case: None
) -> Outcome:
    bench = Bench(runner, part.path, Shapes(runner.limits, size), starting)
    start_ns = time.monotonic_ns()
    part.check(bench)
    counted = [cycles for cycles in bench.cycles if cycles is not None]
    cycles = sum(counted) if counted == bench.cycles and not bench.failures else None
    wall_ns = time.monotonic_ns() - start_ns
    return Outcome(bench.cases, bench.failures, bench.notes, cycles, wall_ns, bench.errors > 0)
