"""Salted kernels' blocks and phases, as Perfetto's engine reads them."""

from collections import Counter

from tests.driving import rows
from tests.salt.readings import blocks, recording, run
from warpforge._exporters.timeline import blocks as drawing
from warpforge._journal.operations import Reading

EVERY_BLOCK = """
select short_name, salt.start_ns, salt.duration_ns, printf('GPU %d, SM %03d', device, unit)
from salt join kernels using (kernel_id)
"""


def test_blocks_lie_on_their_sms_with_their_phases_inside(viewer, tmp_path):
    overlapping = blocks(3, units=1, cycles=(0, 7, 0, 0))
    overlapping["end"] += 500
    with recording(tmp_path / "t"):
        run(Reading(blocks()))
        run(Reading(overlapping, phases=["fetch", "mix"]), "own", 3500)
    slices = [s for s in viewer.open(tmp_path / "t") if ", SM " in s.row]
    outer = [s for s in slices if s.name in ("sgemm", "own")]
    expected = rows(tmp_path / "t", EVERY_BLOCK)
    assert Counter(s[:4] for s in outer) == Counter(expected)
    layouts = {
        "sgemm": [("load", 0, 100), ("compute", 100, 600), ("wait", 700, 200), ("store", 900, 100)],
        "own": [("mix", 0, 1500)],
    }
    assert Counter(s[:4] for s in slices if s not in outer) == Counter(
        (phase, start + offset, length, row)
        for name, start, _, row in expected
        for phase, offset, length in layouts[name]
    )
    assert {(s.name, s.parent) for s in slices} == {
        *((name, None) for name in layouts),
        *((phase, name) for name, layout in layouts.items() for phase, _, _ in layout),
    }


def test_a_huge_run_shows_each_name_first_and_says_what_it_leaves_out(
    viewer, tmp_path, monkeypatch
):
    monkeypatch.setattr(drawing, "MOST_BLOCKS", 30)
    with recording(tmp_path / "t"):
        for name in ["common"] * 5 + ["rare"]:
            run(Reading(blocks()), name, 10**9)

    def drawn(**window):
        slices = viewer.open(tmp_path / "t", **window)
        shown = [s for s in slices if s.row == "Losses" or (", SM " in s.row and not s.parent)]
        return Counter(s.name for s in shown)

    assert drawn() == {"common": 18, "rare": 9, "Blocks not drawn": 1}
    [(last_ns,)] = rows(tmp_path / "t", "select max(start_ns) from kernels")
    assert drawn(start=str(last_ns)) == {"rare": 9}
