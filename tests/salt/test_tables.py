"""Salt finds its kernel however the journal is cut, and the views sum it up."""

import shutil

import numpy as np
import pytest

from tests.driving import losses, rows, value
from tests.salt.readings import (
    CALIBRATION,
    begin,
    blocks,
    finish,
    recording,
    run,
    scattered,
    traced,
)
from tests.synthetic import all_rows
from warpforge._journal import operations
from warpforge._journal.layout import TraceFolder
from warpforge._journal.operations import Reading
from warpforge._store import operations as joining
from warpforge._store import salt, writer_projector
from warpforge._store.projector import Projector


def test_salt_joins_across_segments_and_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_projector, "PART_SEGMENTS", 1)
    live = tmp_path / "live"

    def project_afresh():
        with Projector(TraceFolder(live)) as projector:
            projector.step(tail=False)

    scattered(live, after_each=project_afresh)
    whole = shutil.copytree(live, tmp_path / "whole", ignore=shutil.ignore_patterns("manifest"))
    monkeypatch.setattr(writer_projector, "PART_SEGMENTS", 1000)
    assert len([*live.glob("salt/0*")]) > 2
    assert all_rows(live) == all_rows(whole)
    query = """select kernels.duration_ns - 3000, max(cycles_0), count(block), count(line)
        from salt join kernels using (kernel_id) group by 1 order by 1"""
    expected = [(n, 100, 9, 3) if n % 2 else (n, n, 9, 0) for n in range(24) if n % 6 > 1]
    assert rows(live, query) == expected
    assert losses(live) == {}


def test_blocks_are_scaled_to_the_clock_and_unknown_times_are_null(tmp_path):
    made = blocks(4, units=2, ticks=25, cycles=(4_000_000_000, 1, 0, 0))
    made["end"][3] = 0
    with recording(tmp_path):
        run(Reading(made, ticks_per_second=25_000_000, phases=["fetch", "mix"]))
        run(Reading(made[:1], ticks_per_second=0))
    query = """select block, unit, salt.start_ns - kernels.start_ns, salt.duration_ns, cycles_2
        from salt join kernels using (kernel_id) order by kernel_id, block"""
    assert rows(tmp_path, query) == [
        (0, 0, 0, 1000, None),
        (1, 1, 0, 1000, None),
        (2, 0, 1000, 1000, None),
        (3, None, None, None, None),
        (0, 0, None, None, 0),
    ]
    phases = rows(tmp_path, "select phase, cycles from salt_phases where kernel_id = 1 order by 1")
    assert phases == [("fetch", 16_000_000_000), ("mix", 4)]


def test_salt_with_no_kernel_and_overflow_are_losses_and_the_carry_is_bounded(
    tmp_path, monkeypatch
):
    monkeypatch.setitem(salt.MOST_WAITING, "salt_block", 20)
    monkeypatch.setattr(joining, "MOST_UNFINISHED", 3)
    with recording(tmp_path, segment_bytes=300):
        early = [begin() for _ in range(5)]
        for operation in early:
            operation.write_salt(0, Reading(blocks()))
        begin().write_salt(0, traced(unrecorded_blocks=70, unrecorded_requests=5))
        for operation in early:
            finish(operation)
    assert rows(tmp_path, "select kernel_id, count(*) from salt group by 1") == [(5, 9)]
    assert losses(tmp_path) == {"salt_lost": 5, "salt_overflow": 75}
    assert rows(tmp_path, "select count(*), count(duration_ns) from operations") == [(6, 2)]


def test_the_views_find_the_tail_the_slow_block_and_the_bad_sites(tmp_path):
    uneven = blocks(4)
    uneven["end"][2] += 4000
    with recording(tmp_path):
        run(traced(), salt="trace")
        run(Reading(uneven), grid=4)
        run(Reading(blocks(), unrecorded_blocks=1), grid=10)
    query = """select imbalance, slowest_block, resident, waves, tail_ns, tail_idle
        from salt_balance order by kernel_id"""
    assert rows(tmp_path, query) == [
        (1, 0, 4, 2.25, 1000, 0.25),
        (2.5, 2, 4, 1, 4000, 0.6),
        (1, 0, 4, None, None, None),
    ]
    assert rows(tmp_path, "select kind, line_text, excess from salt_sites order by line") == [
        ("global", "x = *WF_GLOBAL(a + 8 * i);", 8),
        ("shared", "*WF_SHARED(tile[i]) = x;", 1),
        ("branch", "if (WF_BRANCH(i & 1))", 2),
    ]


@pytest.mark.parametrize(("cost", "corrected_ns"), [(0.25, 2400), (-0.25, 4000), (np.nan, None)])
def test_only_a_matching_calibration_corrects_a_time(tmp_path, cost, corrected_ns):
    calibration = operations.Calibration(**vars(CALIBRATION) | {"cost": cost})
    with recording(tmp_path):
        for about in ({}, {"shape": (1, 2)}, {"salt": "trace"}, {"tier": "correctness"}):
            operations.write_calibration(calibration)
            run(**about)
    times = rows(tmp_path, "select raw_ns, corrected_ns from kernel_times order by kernel_id")
    assert times == [(3000, corrected_ns), *[(3000, None)] * 3]
    assert value(tmp_path, "select count(*) from calibrations") == 1


def test_a_block_takes_few_bytes(tmp_path):
    made, noise = blocks(20_000, units=132, ticks=2048), np.random.default_rng(0).integers
    made["cycles"] += noise(0, 256, (len(made), 4), "u4")
    made["end"] += noise(0, 8, len(made), "u8") * 32
    with recording(tmp_path):
        run(Reading(made))
    assert value(tmp_path, "select count(*) from salt") == len(made)
    assert sum(part.stat().st_size for part in tmp_path.glob("salt/0*")) < 8 * len(made)
