"""CUPTI is attached and shut down again and again under a busy program. `-rP` shows how often."""

import importlib.util
import os
import sys

import pytest

from tests.driving import cli, execute, losses, rows, value
from tests.hardware.conftest import compiled

pytestmark = pytest.mark.nvidia
# Ids leap by 65,536 when CUPTI is attached anew, and by far less between other windows.
CYCLES = """select count(*) from (
    select correlation_id - lag(correlation_id) over (order by correlation_id) as leap
    from api_calls
) where leap > 60000"""
AFTER_A_PAUSE = """
import sys, torch, warpforge
values, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    values.add_(1)
for number in range(3):
    with warpforge.trace(f"{sys.argv[1]}/{number}") as recording:
        graph.replay()
        if number == 1:
            recording.pause()
            torch.cuda._sleep(400_000_000), torch.cuda.synchronize(), graph.replay()
    graph.replay()
print(values[0].item())
"""


@pytest.fixture(scope="module")
def cycling(tmp_path_factory):
    return compiled("cycling", tmp_path_factory.mktemp("nvcc"))


def cycle(program, trace, seconds, jobs):
    flags = ["--sample", "50%", "--sample-window", "30ms"]
    command = ["run", "-o", trace, *flags, "--", program, seconds, jobs]
    result = cli(*command, timeout=seconds + 60, env={"WARPFORGE_SHUTDOWNS": 10_000})
    assert result.returncode == 0, result.stderr
    assert value(trace, "select count(*) from unconfirmed_launches") == 0
    cycles = value(trace, CYCLES)
    counts = "select count(*), count(duration_ns), count(*) filter (span_source = 'unknown')"
    [(kernels, timed, without_call)] = rows(trace, f"{counts} from kernels")
    memory = "select first(value order by start_ns), max(value) from device_samples"
    print(result.stdout, f"{cycles} cycles, {kernels} kernels, {timed} timed", losses(trace))
    print(f"{without_call} with no call;", rows(trace, f"{memory} where name = 'memory_used'"))
    assert set(losses(trace)) <= {"bad_timestamps"}
    assert min(timed, kernels - without_call) > 0.99 * kernels
    return cycles


def test_threads_that_launch_replay_capture_and_allocate_come_to_no_harm(cycling, tmp_path):
    seconds, least = (110, 1000) if os.environ.get("SOAK") else (10, 50)
    assert cycle(cycling, tmp_path / "t", seconds, "llggca") >= least
    nodes = "select count(*) from kernels where short_name = 'replayed' group by correlation_id"
    assert set(rows(tmp_path / "t", nodes)) == {(20,)}


def test_a_kernel_that_waits_for_a_later_launch_is_not_kept_waiting(cycling, tmp_path):
    cycle(cycling, tmp_path / "t", 8, "lw")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_a_graph_that_was_replayed_in_a_pause_still_runs_after_the_block(tmp_path):
    result = execute(sys.executable, "-c", AFTER_A_PAUSE, tmp_path)
    assert (result.returncode, result.stdout) == (0, "7.0\n"), result.stderr
