"""Offsets between hosts' clocks: planted in made-up ranks, and read from real ones."""

import numpy as np
import pytest

import warpforge
from tests.driving import ROOT, cli_here, rows
from tests.hosts.ranks import ALL_REDUCE, EPOCH, MS, SEND_RECV, START, US, S, add_rank, rhythm
from warpforge._analysis.clock_words import sentences
from warpforge._store import clocks


def estimate(path, *ranks):
    """Each is a host with one rank. Gives all but the first."""
    for rank, (kernels, options) in enumerate(ranks):
        named = kernels if isinstance(kernels, dict) else {ALL_REDUCE: kernels}
        add_rank(path / "t", rank, f"node{rank}", named, **options)
    with warpforge.open(path / "t") as trace:
        return clocks.offsets(trace)


def assert_found(found, basis, offset_ns, drift_ppm=0):
    planted_ns = offset_ns + drift_ppm * 1e-6 * (found.at_ns - EPOCH - offset_ns - START)
    assert (found.basis, found.reference) == (basis, 0)
    assert abs(found.offset_ns - planted_ns) <= found.uncertainty_ns < 25 * US
    assert found.drift_ppm == pytest.approx(drift_ppm, abs=0.5)


def test_offsets_are_found_whatever_their_size_and_wherever_a_rank_began(tmp_path):
    ends = rhythm(2000)
    found = estimate(
        tmp_path,
        (ends, {}),
        (ends[100:-7], {"offset_ns": -250 * MS, "drift_ppm": 40}),
        (ends[300:], {"offset_ns": 3600 * S}),
        ({"gemm": ends}, {"offset_ns": MS}),
    )
    assert_found(found[1], "collectives", -250 * MS, 40)
    assert_found(found[2], "collectives", 3600 * S)
    assert (found[3].basis, found[3].offset_ns, found[3].uncertainty_ns) == ("unknown", None, None)
    far, drifting, unknown = sentences(found)
    assert far.startswith("The clock of node2 is ")
    assert "behind that of node0, and gains " in drifting
    assert unknown == "The clock offset is unknown for node3, as no collectives could be matched."


def test_a_long_run_is_matched_from_a_few_stretches_of_it(tmp_path):
    ends, rare = rhythm(40_000), rhythm(300, period_ns=1300 * MS)
    both, cut = {ALL_REDUCE: ends, "ncclDevKernel_Broadcast": rare}, ends[9000:]  # As by a ring.
    far = {"offset_ns": 3600 * S, "drift_ppm": 30}
    near = {"offset_ns": -200 * MS, "drift_ppm": -15}
    found = estimate(tmp_path / "a", (both, {}), (both, far), (both, near), (cut, near))
    for each, planted in zip(found[1:], (far, near, near), strict=True):
        assert_found(each, "collectives", **planted)
    ends = rhythm(10_000, jitter_ns=0)
    _, beat = estimate(tmp_path / "b", (ends, {}), (ends, {"offset_ns": 25 * MS}))
    assert_found(beat, "order", 25 * MS)


def test_sampled_ranks_are_matched_where_their_windows_overlap(tmp_path):
    ends = rhythm(30_000)
    sampled = {"windows": [(START + n * 50 * S, START + (n * 50 + 1) * S) for n in range(6)]}
    _, near, apart = estimate(
        tmp_path,
        (ends, sampled),
        (ends, sampled | {"offset_ns": 120 * MS, "drift_ppm": -20}),
        (ends, sampled | {"offset_ns": 5 * S}),
    )
    assert_found(near, "collectives", 120 * MS, -20)
    assert apart.basis == "unknown"


def test_with_an_exact_beat_only_the_order_tells_one_step_from_the_next(tmp_path):
    ends, late = rhythm(20, jitter_ns=0), {"offset_ns": 25 * MS}
    _, whole, partial = estimate(tmp_path, (ends, {}), (ends, late), (ends[3:], late))
    assert_found(whole, "order", 25 * MS)
    assert partial.basis == "unknown"


def test_ranks_that_merely_have_the_same_pace_get_no_offset(tmp_path):
    strangers = [(rhythm(60, jitter_ns=50 * US, seed=seed), {}) for seed in range(5)]
    found = estimate(tmp_path, *strangers)
    assert [each.basis for each in found] == ["unknown"] * 5
    assert "between the 5 clocks are unknown" in sentences(found)[0]


def test_a_pipeline_is_followed_from_stage_to_stage_by_sends_only_where_it_must(tmp_path):
    first, second, group = (rhythm(100, seed=seed) for seed in range(3))
    found = estimate(
        tmp_path,
        ({SEND_RECV: first, ALL_REDUCE: group}, {}),
        # These sends end long before their receives, and would mislead.
        ({SEND_RECV: first + 400 * US, ALL_REDUCE: group}, {"offset_ns": 3 * MS}),
        ({SEND_RECV: np.concatenate([first, second])}, {"offset_ns": -7 * MS, "noise_ns": 0}),
        ({SEND_RECV: second}, {"offset_ns": 11 * MS}),
    )
    assert_found(found[1], "collectives", 3 * MS)
    assert_found(found[2], "send_recv", -7 * MS)
    assert_found(found[3], "send_recv", 11 * MS)


def test_the_ranks_of_a_host_share_its_offset_and_stored_times_stay(tmp_path):
    ends, trace = rhythm(50), tmp_path / "t"
    add_rank(trace, 0, "a", {ALL_REDUCE: ends}, noise_ns=0)
    add_rank(trace, 1, "a", {ALL_REDUCE: ends})
    assert rows(trace, "from clock_offsets") == []
    add_rank(trace, 2, "b", {}, offset_ns=9 * MS)  # It failed before its first collective.
    add_rank(trace, 3, "b", {ALL_REDUCE: ends}, offset_ns=9 * MS, noise_ns=0)
    with warpforge.open(trace) as opened:
        assert clocks.shifts_ns(opened) == {2: -9 * MS, 3: -9 * MS}
    stored = rows(trace, "select min(start_ns + duration_ns) from kernels where process_id = 3")
    assert stored == [(EPOCH + ends[0] + 9 * MS,)]


def test_real_ranks_that_were_on_one_clock_are_found_to_agree(tmp_path):
    if not (folder := ROOT.parent / "shared/corpus/kineto/amd-rccl-merged").exists():
        pytest.skip("needs the corpus")
    assert cli_here("import", folder, "-o", tmp_path / "t").returncode == 0
    found = rows(
        tmp_path / "t", "select offset_ns, uncertainty_ns from clock_offsets where rank > 0"
    )
    assert [abs(offset_ns) < spread_ns < 30 * US for offset_ns, spread_ns in found] == [True] * 3
