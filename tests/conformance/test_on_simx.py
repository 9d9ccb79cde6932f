"""The simulator's warps keep almost in step, and the suite must still notice a lost barrier."""

from pathlib import Path

import pytest

import warpforge
from warpforge._backends.conformance import suite
from warpforge._backends.conformance.on_vortex import VortexRunner
from warpforge._backends.selftest import Size


@pytest.mark.parametrize(
    ("file", "barrier"),
    [
        ("tiled_sgemm.hip", "__syncthreads();  // The tiles"),
        ("tiled_sgemm.hip", "__syncthreads();  // Nobody"),
        ("dot.hip", "__syncthreads();"),
    ],
)
def test_a_barrier_that_does_not_wait_fails_its_part(simx, tmp_path, file, barrier):
    [part] = [part for part in suite.PARTS if part.file == file]
    planted, runner = tmp_path / file, VortexRunner(warpforge.backend("vortex"))
    planted.write_text(Path(part.path).read_text().replace(barrier, 'asm("" ::: "memory"); //'))
    outcome = suite.run(part._replace(file=str(planted)), runner, Size.TINY)
    assert outcome.failures
    assert not outcome.faulted
