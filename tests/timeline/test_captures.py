"""Real H100 captures, as Perfetto's engine reads their exports."""

from collections import Counter

import pytest

from tests.driving import ROOT, losses, rows, value
from tests.store.test_stored_traces import FIXTURES, unpacked
from tests.timeline.scenes import export, h100_training
from warpforge._exporters.timeline import reading

EVERY_SLICE = """
select name, start_ns, duration_ns, 'CPU thread ' || thread_id from spans
union all
select message, time_ns, coalesce(duration_ns, 0),
    'CPU thread ' || if(thread_id = 0, '(unknown)', thread_id::varchar) || ' events'
from logs
union all
select name || if(state <> 'confirmed', ' (' || state || ')', ''), start_ns, duration_ns,
    'CPU thread ' || thread_id || ' calls'
from api_calls
union all
select short_name || if(kernel_id in (select kernel_id from counted_launches), ' (serialised)', ''),
    start_ns, duration_ns,
    if(backend = 'cpu', 'Kernels on the CPU', 'GPU ' || device || ' stream ' || stream)
from kernels where start_ns is not null and timing <> 'simulated'
union all
select format('{}: {:,} cycles', name, cycles), start_ns, wall_ns,
    'Simulator ' || device || ', in the host''s wall time'
from vortex_launches
union all
select if(direction = 'memset', 'Memset', 'Copy ' || replace(direction, '_', ' ')), start_ns,
    duration_ns, if(
        copy_timing = 'simulated',
        'Simulator ' || device || ', in the host''s wall time',
        'GPU ' || device || ' stream ' || stream
    )
from copies where start_ns is not null
"""
EVERY_ARROW = """
select api_calls.start_ns, min(work.start_ns)
from api_calls join (
    select correlation_id, start_ns from kernels
    union all
    select correlation_id, start_ns from copies
) work using (correlation_id)
where work.start_ns is not null
group by correlation_id, api_calls.start_ns
"""


@pytest.fixture(
    params=["example", *sorted(FIXTURES.glob("*/*.tar.gz"))], ids=lambda p: str(p)[-16:]
)
def capture(request, tmp_path):
    if request.param == "example":
        return h100_training(tmp_path)
    return unpacked(request.param, tmp_path / "trace")


def test_every_slice_and_arrow_comes_back_with_its_exact_times(viewer, capture, monkeypatch):
    monkeypatch.setattr(reading, "SLAB_ROWS", 4096)
    slices = viewer.open(capture)
    laid = [s for s in slices if "laid end to end" in s.row]
    startless = (
        "select short_name, duration_ns from kernels where start_ns is null and duration_ns > 0"
    )
    assert [(s.name, s.duration) for s in laid] == rows(capture, startless)
    plain = [s for s in slices if s.row != "Losses" and ", SM " not in s.row and s not in laid]
    gaps = [s for s in plain if s.name in ("Paused", "Between windows", "Expired")]
    unseen = "select start_ns, duration_ns from observation where state <> 'observed'"
    assert Counter(s[1:3] for s in gaps) == Counter(rows(capture, unseen))
    plain = [s for s in plain if s not in gaps and s.name != "Earlier work"]
    assert Counter(s[:4] for s in plain) == Counter(rows(capture, EVERY_SLICE))
    blocks = rows(capture, "select start_ns, duration_ns from salt where kind = 'block'")
    assert Counter(blocks) <= Counter(s[1:3] for s in slices if ", SM " in s.row)
    arrows = Counter((tail.start, head.start) for tail, head in viewer.arrows())
    assert arrows == Counter(rows(capture, EVERY_ARROW))
    lost = losses(capture)
    assert {s.name for s in slices if s.row == "Losses"} == {f"Lost: {reason}" for reason in lost}
    assert viewer.written.losses == lost


def test_a_kernel_leads_to_its_row_and_a_span_sits_under_its_parent(viewer, tmp_path):
    trace = h100_training(tmp_path)
    slices = viewer.open(trace)
    kernels = {s.arguments["kernel_id"]: s for s in slices if "kernel_id" in s.arguments}
    facts = rows(trace, "select kernel_id, start_ns, name, grid_x, block_x from kernels")
    assert len(kernels) == len(facts)
    for kernel_id, start, name, grid, block in facts:
        shape, _, full_name = kernels[kernel_id].arguments["kernel"].partition(": ")
        assert (kernels[kernel_id].start, full_name) == (start, name)
        assert shape.startswith(f"grid {grid}×")
        assert f"block {block}×" in shape
    copied = sum(s.arguments.get("size_bytes", 0) for s in slices)
    assert copied == value(trace, "select sum(size_bytes)::bigint from copies")
    assert [s.arguments["step"] for s in slices if s.name == "step"] == list(range(30))
    assert {s.parent for s in slices if s.name in ("forward", "backward")} == {"step"}


def test_the_busy_track_adds_up_to_the_busy_view(viewer, tmp_path):
    trace = h100_training(tmp_path)
    viewer.open(trace)
    times, percents = zip(*viewer.samples("GPU 0: busy"), strict=True)
    busy = sum(p / 100 * (b - a) for p, a, b in zip(percents, times, times[1:], strict=False))
    assert busy == pytest.approx(value(trace, "select busy_ns from gpu_busy"), rel=0.002)
    assert percents[-1] == 0
    assert max(percents) <= 100


def test_a_kernel_with_its_launch_and_arrow_takes_at_most_100_bytes(tmp_path):
    trace = h100_training(tmp_path)
    written = export(trace, tmp_path / "out")
    assert written.size_bytes == (tmp_path / "out").stat().st_size
    assert written.size_bytes <= 100 * value(trace, "select count(*) from kernels")


def test_the_manual_names_the_engine_that_these_tests_use(engine):
    version = engine.version().split()[1].partition("-")[0]
    assert f"Perfetto {version}" in (ROOT / "docs/timeline.md").read_text()
