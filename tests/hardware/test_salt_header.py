"""Kernels with the header's marks, under a plain `warpforge run`."""

import functools
import importlib.util
import shutil
import sys

import pytest

from tests.driving import ROOT, cli, execute, losses, rows
from tests.hardware.conftest import compiled

pytestmark = pytest.mark.nvidia
EXAMPLES = ROOT / "examples/salt"
INCLUDE = ROOT / "kernels/include"
each_level = pytest.mark.parametrize("level", [1, 2], ids=["timing", "trace"])
LAUNCHES = """
    select k.duration_ns // 1000, count(block), min(s.duration_ns) // 1000,
        max(s.duration_ns) // 1000, sum(requests)::bigint, any_value(phases)
    from kernels k left join salt s using (kernel_id) where short_name = '{}'
    group by kernel_id, k.duration_ns order by k.duration_ns"""


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    @functools.cache
    def build(level, *flags):
        flags = [f"-I{INCLUDE}", f"-DWF_SALT={level}", *flags]
        return compiled("marked", tmp_path_factory.mktemp("nvcc"), *flags)

    return build


def recorded(folder, *command, timeout=30, may_lose=(), **options):
    trace = folder / "trace"
    result = cli("run", "-o", trace, "--", *command, timeout=timeout, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert set(losses(trace)) <= set(may_lose), rows(trace, "select * from losses")
    return trace


def assert_sites(trace, kernel, expected):
    """`expected` has, for each site, some of its text and its cost over the least."""
    found = rows(
        trace,
        f"""select distinct line, line_text, cost / least_cost from salt join kernels
        using (kernel_id) where short_name = '{kernel}' and kind != 'block' order by line""",
    )
    assert [ratio for *_, ratio in found] == list(expected.values()), found
    assert all(text in (row[1] or "") for text, row in zip(expected, found, strict=True)), found
    shown = cli("inspect", trace, kernel)
    assert max(expected, key=expected.get) in " ".join(shown.stdout.split()), (
        shown.stdout + shown.stderr
    )


@each_level
@pytest.mark.parametrize(("scene", "count"), [("streams", 20), ("graph", 12)])
def test_salt_is_that_of_its_own_launch(tmp_path, marked, scene, count, level):
    """Launches are 200 us apart in length, and the shortest takes 500."""
    trace = recorded(tmp_path, marked(level), scene, may_lose=["salt_lost"])
    launches = rows(trace, LAUNCHES.format("spin"))
    # The launch that is running when a second stream first uses its module loses the port.
    lost = losses(trace).get("salt_lost", 0)
    assert lost <= (scene == "streams")
    assert sorted(row[1] for row in launches) == [0] * lost + [4] * (count - lost), launches
    for rank, (kernel_us, blocks, least_us, most_us, requests, _) in enumerate(launches):
        if not blocks:
            continue
        asked_us = 500 + 200 * rank
        assert asked_us - 2 <= least_us <= most_us <= kernel_us + 2 < asked_us + 150, launches
        assert requests == (8 * (asked_us // 100 + 1) if level == 2 else None), launches
    overlaps = """select count(*) from kernels a, kernels b where a.stream != b.stream
        and b.start_ns between a.start_ns and a.start_ns + a.duration_ns"""
    assert scene != "streams" or rows(trace, overlaps)[0][0] >= 5, "the streams took turns"


@pytest.mark.parametrize("build", [(1,), (2,), (1, "-rdc=true"), (2, "-G")], ids=str)
def test_threads_may_return_before_a_barrier(tmp_path, marked, build):
    """The program checks its results. The kernel with no marks is no loss."""
    trace = recorded(tmp_path, marked(*build), "early")
    launches = rows(trace, LAUNCHES.format("leaving"))
    assert [(row[1], row[5]) for row in launches] == [(2, "first,second")] * 2, launches
    assert [row[1] for row in rows(trace, LAUNCHES.format("unmarked"))] == [0, 0]


@each_level
def test_the_wait_at_a_barrier_is_in_the_barriers_phase(tmp_path, marked, level):
    """If it is in the next, settle() in marks.h needs an access that the lanes really make."""
    trace = recorded(tmp_path, marked(level), "barrier")
    blocks = rows(trace, "select cycles_0, cycles_1, cycles_2 from salt where kind = 'block'")
    assert [barrier > 10 * (before + after) for before, barrier, after in blocks] == [1, 1], blocks


@each_level
def test_lanes_may_skip_a_shuffle_that_names_them(marked, level):
    """If it hangs, the GPU does not let lanes past a BSYNC for a WARPSYNC: say so in the limits."""
    result = execute(marked(level), "skipping", timeout=10)
    assert (result.returncode, result.stderr) == (0, "")


def test_without_a_recording_it_just_runs(marked):
    for level in (1, 2):
        result = execute(marked(level), "early", timeout=30)
        assert (result.returncode, result.stderr) == (0, "")


def test_the_nvcc_example(tmp_path):
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    flags = ["-arch=native", f"-I{INCLUDE}", "-DWF_SALT=2", "-o", tmp_path / "transpose"]
    built = execute(nvcc, *flags, EXAMPLES / "transpose.cu")
    assert built.returncode == 0, built.stderr
    trace = recorded(tmp_path, tmp_path / "transpose")
    assert [row[1] for row in rows(trace, LAUNCHES.format("transpose"))] == [4096] * 5
    assert_sites(trace, "transpose", {"x >= side": 1, "in + y * side": 1, "out + x * side": 8})


@each_level
def test_the_cupy_example(tmp_path, level):
    if not importlib.util.find_spec("cupy"):
        pytest.skip("needs cupy")
    command = [sys.executable, EXAMPLES / "with_cupy.py", level]
    trace = recorded(tmp_path, *command, timeout=90, env={"CUPY_CACHE_DIR": tmp_path / "cupy"})
    assert [row[1] for row in rows(trace, LAUNCHES.format("every_eighth"))] == [4096] * 5
    if level == 2:
        assert_sites(trace, "every_eighth", {"in + 8 * i": 8, "out + i": 1})


def test_the_pytorch_example(tmp_path):
    """Most of its time goes to compiling PyTorch's own headers."""
    if not (importlib.util.find_spec("torch") and shutil.which("ninja")):
        pytest.skip("needs torch, and ninja on PATH")
    command = [sys.executable, EXAMPLES / "with_torch.py", 2]
    env = {"TORCH_EXTENSIONS_DIR": tmp_path / "extensions"}
    trace = recorded(tmp_path, *command, timeout=240, env=env)
    assert [row[1] for row in rows(trace, LAUNCHES.format("row_sums"))] == [256] * 5
    assert_sites(trace, "row_sums", {"in + row * columns": 8, "out + row": 1})
