"""The conformance suite on a real GPU."""

import pytest

import warpforge
from tests.conformance.scalars import check_scalars_and_copies
from warpforge._backends.conformance import on_gpu, suite
from warpforge._backends.selftest import Size

pytestmark = pytest.mark.nvidia


@pytest.fixture(scope="module")
def runner():
    return on_gpu.runner(warpforge.backend("nvidia"))


@pytest.mark.parametrize("size", Size, ids=lambda size: size.name.lower())
@pytest.mark.parametrize("part", suite.PARTS, ids=lambda part: part.file.removesuffix(".hip"))
def test_each_part_agrees_with_the_cpu(runner, part, size):
    outcome = suite.run(part, runner, size)
    assert outcome.cases
    assert outcome.failures == []


def test_scalars_of_every_type_and_strided_arrays_arrive_whole(runner):
    check_scalars_and_copies(runner)


def test_an_oversized_block_is_an_error_and_the_next_launch_works(runner):
    assert runner.limits[:3] == (1024, 48 << 10, 32)
    [part] = [part for part in suite.PARTS if part.file == "grid.hip"]
    with pytest.raises(warpforge.WarpForgeError, match="could not launch grid_3d"):
        runner.launch(part.path, "grid_3d", (1, 1, 1), (32, 32, 2), 0, [0, 0])
    assert suite.run(part, runner, Size.TINY).failures == []
