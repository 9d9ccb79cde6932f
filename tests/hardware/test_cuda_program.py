"""A C++ program on a real GPU: what is recorded, and what survives."""

import glob
import os
import sysconfig

import pytest

from tests.driving import cli, losses, rows, value

pytestmark = pytest.mark.nvidia
COUNTS = "select short_name, count(duration_ns) from kernels group by 1 order by 1"


@pytest.fixture
def play(tmp_path, scenes):
    def play(*scene, flags=(), **options):
        return cli(
            "run", "-o", tmp_path / "t", *flags, "--", scenes, *scene, **options
        ), tmp_path / "t"

    return play


def cupti_of(major):
    """Triton's wheel has a CUPTI 12, and Nsight Compute has one of each version."""
    patterns = [
        f"{sysconfig.get_path('platlib')}/triton/backends/nvidia/lib/cupti/libcupti.so.{major}",
        f"/opt/nvidia/nsight-compute/*/host/target-linux-*/libcupti.so.{major}*",
    ]
    found = [path for pattern in patterns for path in sorted(glob.glob(pattern), reverse=True)]
    return {"WARPFORGE_CUPTI": found[0] if found else pytest.skip(f"needs a CUPTI {major}")}


@pytest.mark.parametrize("major", [None, 12])
def test_everything_is_recorded(play, major):
    result, trace = play("everything", env=major and cupti_of(major))
    assert result.returncode == 0, result.stderr
    assert losses(trace) == {}
    assert ("CUDA 12" in value(trace, "select observer from windows")) or not major
    assert rows(trace, COUNTS) == [("brief", 1), ("saxpy", 21), ("spin", 1)]
    [spin] = rows(
        trace,
        """select k.name, [grid_x, grid_y, grid_z, block_x, block_y, block_z], static_shared_bytes,
        dynamic_shared_bytes, registers_per_thread > 0, k.duration_ns // 100000, s.name
        from kernels k join spans s using (span_id) where short_name = 'spin'""",
    )
    assert spin == ("void spin<1>(long long)", [2, 3, 4, 8, 4, 2], 256, 512, True, 20, "inner")
    graph = "select count(distinct correlation_id), count(distinct graph_node_id) from kernels"
    assert rows(trace, f"{graph} where graph_id is not null") == [(3, 7)]
    copies = "select direction, size_bytes, source_memory, destination_memory from copies"
    assert rows(trace, f"{copies} order by start_ns") == [
        ("memset", 8192, None, "device"),
        ("host_to_device", 4096, "pageable", "device"),
        ("device_to_host", 2048, "device", "pinned"),
    ]
    states = "select state, count(*) from api_calls where category like '%launch' group by 1"
    assert dict(rows(trace, states)) == {"confirmed": 5, "captured": 7}
    assert rows(trace, "select message from logs") == [("launched",)]
    assert value(trace, "select architecture from devices").startswith("sm_")


def test_a_cupti_that_cannot_be_read_is_named(play):
    result, trace = play("everything", env=cupti_of("11.[0-7]"))
    assert result.returncode == 0
    assert "cannot read CUPTI API version 1" in result.stderr
    assert losses(trace) == {"gpu_unobserved": None}


def test_every_call_is_opt_in(play):
    _, trace = play("everything", flags=["--api", "all"])
    names = {name for (name,) in rows(trace, "select name from api_calls")}
    assert {"cudaMalloc", "cuMemAlloc_v2", "cuLaunchKernel"} <= names
    assert rows(trace, COUNTS) == [("brief", 1), ("saxpy", 21), ("spin", 1)]
    assert losses(trace) == {}


@pytest.mark.parametrize("major", [None, 12])
def test_a_kill_during_a_long_kernel_points_at_it(play, major):
    result, trace = play("hang", env=major and cupti_of(major))
    assert result.returncode == 137
    assert rows(trace, COUNTS) == [("brief", 100)]
    assert rows(trace, "select kernel_name from unconfirmed_launches") == [
        ("void spin<1>(long long)",)
    ]


@pytest.mark.parametrize("scene", ["killed_under_load", "killed_beside_a_long_kernel"])
def test_a_kill_under_load_costs_only_the_last_moments(play, scene):
    result, trace = play(scene)
    finished, killed_ns = map(int, result.stdout.split())
    launches = "select count(*) from api_calls where kernel_name = 'brief()'"
    assert value(trace, launches) == finished
    [(seen, newest_ns)] = rows(
        trace, "select count(*), max(start_ns) from kernels where name = 'brief()'"
    )
    print(f"{scene}: {finished - seen} of {finished} lost")
    print(f"{scene}: the newest record is {(killed_ns - newest_ns) / 1e6:.0f} ms before the kill")
    assert killed_ns - newest_ns < 250e6


def test_a_forced_flush_keeps_counts_exact_and_counts_the_times_that_it_cost(play):
    _, trace = play("beside_a_long_kernel")
    [(kernels, timed)] = rows(trace, "select count(*), count(duration_ns) from kernels")
    print(f"a forced flush cost {kernels - timed} times")
    assert kernels == 100_001
    assert losses(trace) == {"bad_timestamps": kernels - timed}
    assert kernels - timed < 2000


def test_with_no_forced_flush_every_kernel_keeps_its_time(play):
    _, trace = play("beside_a_long_kernel", env={"WARPFORGE_FORCE_FLUSH": 0})
    assert rows(trace, COUNTS) == [("brief", 100000), ("spin", 1)]
    assert losses(trace) == {}


def test_a_device_side_assert_is_reported(play):
    result, trace = play("assert")
    assert result.returncode == 7
    assert ("brief", 100) in rows(trace, COUNTS)
    summary = cli("summary", trace).stdout
    assert "device-side assert" in summary
    assert "doomed" in summary


@pytest.mark.parametrize("scene", ["no_wait", "reset"])
def test_kernels_that_the_program_never_waits_for_are_recorded(play, scene):
    _, trace = play(scene)
    assert rows(trace, COUNTS) == [("brief", 100), ("spin", 1)]
    assert losses(trace) == {}


@pytest.mark.skipif(not os.environ.get("SOAK"), reason="takes a minute: set SOAK=1")
def test_times_stay_good_past_25_million_graph_kernels(play):
    _, trace = play("soak", 27000, timeout=280)
    assert rows(trace, COUNTS) == [("brief", 27_000_000)]
    assert losses(trace) == {}
