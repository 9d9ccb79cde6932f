"""What the Vortex runtime's calls leave in a trace."""

import contextlib
import dataclasses
import json

import pytest

import warpforge
from tests.driving import cli_here, losses, rows, value
from tests.scripted import S
from tests.simulated.runs import DEVICE, Run, block, real
from warpforge._journal import simulation

MEMORY = [block(at0=90, at6=7, at24=5, at27=1, at31=3), block(at0=80, at6=6, at24=4, at27=2)]


def test_cycles_are_the_longest_cores_and_a_shared_cache_is_not_summed():
    total = simulation.decode(
        dataclasses.replace(DEVICE, parts=("dcache", "shared")), {"memory": MEMORY}
    ).total
    assert (total["cycles"], total["socket.dcache_reads"], total["shared_reads"]) == (90, 7, 3)
    assert "cluster.l2_reads" not in total


def test_what_a_version_a_driver_or_a_build_does_not_count_is_absent():
    def names(blocks, **changes):
        return simulation.decode(dataclasses.replace(DEVICE, **changes), blocks).total.keys()

    assert names({"memory": MEMORY}) - names({"memory": MEMORY}, version="2.2") == {
        "chip.memory_bank_stalls",
        "coalescer_misses",
    }
    busy = {"pipeline": [block(at0=9, at14=5)] * 2}
    assert names(busy, driver="rtlsim") - names(busy) == {"scheduler_stalls"}
    assert names({"pipeline": [block(at0=9)] * 2}) == {"cycles", "instructions"}


def test_a_failed_call_has_its_code_and_message_and_no_work(tmp_path):
    with Run(tmp_path / "t") as run:
        run.fail("stray")
        with run.recording(), contextlib.suppress(KeyboardInterrupt):  # noqa: SIM117
            with simulation.copy(None, simulation.UPLOAD, "many"):
                raise KeyboardInterrupt
    query = """select state, result, message, size_bytes, device
        from api_calls join runtime_calls using (correlation_id, result) order by correlation_id"""
    assert rows(run.path, query) == [
        ("failed", 700, "a read of 0x10", None, 0),
        ("failed", 999, "KeyboardInterrupt", None, None),
    ]
    work = "select (from kernels select count(*)) + (from copies select count(*))"
    assert (value(run.path, work), losses(run.path)) == (0, {})


def test_a_launch_that_never_ends_is_unconfirmed_and_top_shows_it(tmp_path):
    run = Run(tmp_path / "t")
    with run.recording():
        simulation.launch(DEVICE, "endless").__enter__()
    run.wait(20 * S)
    run.writer.abandon()
    assert rows(run.path, "select kernel_name from unconfirmed_launches") == [("endless",)]
    [process] = json.loads(cli_here("top", run.path, "--json").stdout)["processes"]
    assert process["oldest_unconfirmed"]["kernel_name"] == "endless"


def test_a_real_capture_gives_cycles_by_kernel_core_and_span(tmp_path):
    with warpforge.open(real(tmp_path)) as trace:

        def ask(query):
            return [tuple(row.values()) for row in trace.sql(query).to_pylist()]

        query = "select cycles, instructions, idle_share, dcache_hit_rate from vortex_kernels"
        assert ask(f"{query} where name = 'horner'") == [
            pytest.approx((3 * 5757, 3 * 22_858, 8735 / (5757 + 5745), 1 - 36 / 308))
        ]
        query = "select distinct core, cycles, instructions from vortex_cores where name = 'horner'"
        assert sorted(ask(query)) == [(0, 5757, 11_429), (1, 5745, 11_429)]
        assert ask("select distinct name, launches, cycles from vortex_spans") == [
            ("step", 2, 5757 + 5247)
        ]
        query = "select cores, warps_per_core, warp_size, xlen, driver, parts from vortex_devices"
        assert ask(query) == [(2, 8, 8, 32, "simx", "dcache icache l2 shared")]
        query = "select size_bytes, freed_ns is null from vortex_allocations order by start_ns"
        assert ask(query) == [(1024, False)] * 2 + [(256, True), (256, False), (256, False)]
        assert ask("select distinct registers_per_thread from kernels") == [(None,)]


def test_a_dump_keeps_the_counters_and_calls_of_what_it_keeps_beside_a_gpus(tmp_path):
    with Run(tmp_path / "t") as run:
        run.observe_a_gpu()
        finish = run.launch("slow_on_the_gpu")
        for step in range(8):
            run.wait(20 * S)
            run.simulate(f"step_{step}", 100)
            run.kernel("on_the_gpu")
        finish()
    assert cli_here("dump", run.path, "--last", "30s", "-o", tmp_path / "d").returncode == 0
    query = "select list(name order by name), sum(cycles)::int from vortex_cores where core = 1"
    assert rows(tmp_path / "d", query) == [(["step_6", "step_7"], 200)]
    assert value(tmp_path / "d", "select count(*) from runtime_calls") == 2
    assert rows(tmp_path / "d", "select distinct state from api_calls") == [("confirmed",)]
    assert value(tmp_path / "d", "select count(*) from api_calls") == 5
