"""Unchanged programs, recorded by `warpforge run` and, in a separate run, by torch.profiler."""

import collections
import importlib.util
import json
import statistics
import sys

import pytest

from tests.driving import cli, execute, losses, rows, value
from tests.hardware.conftest import PROGRAMS

pytestmark = pytest.mark.nvidia
PROGRAM = PROGRAMS / "frameworks.py"
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


def assert_agreement(label, ours, theirs):
    """Counts are equal by name. Durations are compared through each name's median."""
    counts = [collections.Counter(name for name, _ in kernels) for kernels in (ours, theirs)]
    assert counts[0]
    assert counts[0] == counts[1]
    totals = [
        sum(
            count * statistics.median(ns for other, ns in kernels if other == name)
            for name, count in counts[0].items()
        )
        for kernels in (ours, theirs)
    ]
    print(f"{label}: {len(ours)} kernels; ours over theirs is {totals[0] / totals[1]:.4f}")
    assert totals[0] == pytest.approx(totals[1], rel=0.05)


def profiled(tmp_path, command, **options):
    result = execute(*command, tmp_path / "theirs", "--torch-profiler", timeout=240, **options)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("workload", "package"),
    [
        ("compiled", "triton"),
        ("eager", "torch"),
        ("graphs", "torch"),
        ("data_loader", "torch"),
        ("two_ranks", "torch"),
        ("triton_kernel", "triton"),
        ("cupy", "cupy"),
        ("jax", "jax"),
    ],
)
def test_counts_are_exact_and_durations_agree(tmp_path, workload, package):
    if not all(map(importlib.util.find_spec, ("torch", package))):
        pytest.skip(f"needs torch and {package}")
    ranks = [0, 1] if workload == "two_ranks" else [None]
    launcher = [*TORCHRUN, "--nproc-per-node=2"] if workload == "two_ranks" else []
    command, trace = [sys.executable, *launcher, PROGRAM, workload], tmp_path / "trace"
    env = {"GLOO_SOCKET_IFNAME": "lo"}
    result = cli("run", "-o", trace, "--", *command, tmp_path / "ours", timeout=240, env=env)
    assert result.returncode == 0, result.stderr
    profiled(tmp_path, command, env=env)
    assert losses(trace) == {}
    assert value(trace, "select count(*) from devices") == 1
    assert value(trace, "select count(*) from kernels where span_source = 'unknown'") == 0
    print(rows(trace, "select count(start_shift_ns), max(start_shift_ns), count(*) from kernels"))
    for rank in ranks:
        suffix = "only" if rank is None else rank
        start, end = json.loads((tmp_path / f"ours.{suffix}").read_text())
        ours = rows(
            trace,
            f"""select name, k.duration_ns from kernels k join processes using (process_id)
            where k.start_ns between {start} and {end} and coalesce(rank, 0) = {rank or 0}""",
        )
        theirs = json.loads((tmp_path / f"theirs.{suffix}").read_text())
        # torch.profiler attaches after the graph is built, so its copies look like kernels there.
        kernels = [kernel for kernel in theirs if kernel[0] != "memcpy128"]
        assert len(theirs) - len(kernels) == value(
            trace,
            f"""select count(*) from copies where start_ns between {start} and {end}
            and graph_id is not null and direction = 'device_to_device'""",
        )
        assert_agreement(workload, ours, kernels)


def test_a_program_built_by_nvcc_agrees_too(tmp_path, scenes):
    pytest.importorskip("torch")
    assert cli("run", "-o", tmp_path / "trace", "--", scenes, "saxpy").returncode == 0
    command = [sys.executable, PROGRAM, "nvcc_library"]
    profiled(tmp_path, command, env={"SCENES_LIBRARY": f"{scenes}.so"})
    ours = rows(tmp_path / "trace", "select name, duration_ns from kernels")
    assert len(ours) == 50
    assert_agreement("nvcc", ours, json.loads((tmp_path / "theirs.only").read_text()))
