"""Properties of frames and of the reader, for any events and any bytes."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from warpforge._journal import frames, packing, reader
from warpforge._journal.compress import compress
from warpforge._journal.layout import RAW, TraceFolder
from warpforge._schema.events import EVENTS

SPAN_END, TEXT, SEAL = EVENTS["span_end"], EVENTS["text"], EVENTS["seal"]
numbers = st.integers(0, 2**63 - 1)
batches = st.lists(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=6), max_size=8)


def encoded(groups, kind=SPAN_END.id, size=SPAN_END.layout.size):
    payloads = [b"".join(SPAN_END.layout.pack(*pair, 0) for pair in group) for group in groups]
    parts = [frames.encode(kind, size, 0, index, data) for index, data in enumerate(payloads)]
    return [*parts, frames.encode(SEAL.id, 8, 0, len(parts), bytes(8))]


def read(folder, data):
    trace = TraceFolder(folder)
    (folder / "journal/00000").mkdir(parents=True, exist_ok=True)
    for old in (folder / "journal/00000").iterdir():
        old.unlink()
    with open(trace.segment(0, 0, RAW), "wb") as file:
        file.write(data)
    return reader.read_finished(trace, 0, 0, last=False)


def pairs(segment):
    return [(row["span"], row["time"]) for row in segment.events.rows("span_end")]


@given(batches)
def test_what_is_written_is_read_also_after_compression(tmp_path, groups):
    segment = read(tmp_path, b"".join(encoded(groups)))
    compress(segment)
    again = reader.read_finished(TraceFolder(tmp_path), 0, 0, last=False)
    assert again.path.endswith(".wfz")
    assert pairs(segment) == pairs(again) == [pair for group in groups for pair in group]
    assert segment.losses == again.losses == []


@given(batches, st.data())
def test_a_flipped_bit_costs_exactly_its_own_frame(tmp_path, groups, data):
    parts = encoded(groups)
    victim = data.draw(st.integers(0, len(parts) - 1))
    bit = data.draw(st.integers(0, 8 * len(parts[victim]) - 1))
    damaged = bytearray(parts[victim])
    damaged[bit // 8] ^= 1 << bit % 8
    parts[victim] = bytes(damaged)
    segment = read(tmp_path, b"".join(parts))
    assert pairs(segment) == [p for i, group in enumerate(groups) if i != victim for p in group]
    assert segment.damage


@given(batches, st.data(), st.booleans())
def test_a_cut_or_zeroed_tail_leaves_the_whole_frames_before_it(tmp_path, groups, data, zeroed):
    parts = encoded(groups)
    whole = b"".join(parts)
    cut = data.draw(st.integers(0, len(whole.rstrip(b"\0")) - 1))
    damaged = whole[:cut] + bytes(len(whole) - cut) * zeroed
    ends = np.cumsum([len(part) for part in parts])
    intact = [
        group for group, end in zip(groups, ends, strict=False) if damaged[:end] == whole[:end]
    ]
    segment = read(tmp_path, damaged)
    assert pairs(segment) == [pair for group in intact for pair in group]
    assert "cut_segment" in [loss.reason for loss in segment.losses]


@given(batches, st.data(), st.binary(min_size=1).filter(any))
def test_junk_between_frames_hides_none_of_them(tmp_path, groups, data, junk):
    parts = encoded(groups)
    parts.insert(data.draw(st.integers(0, len(parts) - 1)), junk)
    segment = read(tmp_path, b"".join(parts))
    assert pairs(segment) == [pair for group in groups for pair in group]
    assert segment.damage


@given(st.integers(0, 20), st.integers(0, 100), st.binary(max_size=300), st.booleans())
def test_any_content_under_a_good_checksum_is_survived(tmp_path, kind, size, payload, packed):
    kind += (
        kind == EVENTS["segment"].id
    )  # A later format version is refused, as another test has it.
    odd = frames.encode(kind, size, 0, 5, payload, 64 if packed else None)
    segment = read(tmp_path, odd + b"".join(encoded([[(1, 2)]])))
    assert (1, 2) in pairs(segment)


@given(st.sampled_from([0, 8, 12, 48]), st.integers(0, 20), st.data())
def test_packing_is_lossless(size, count, data):
    records = data.draw(st.binary(min_size=(size or 3) * count, max_size=(size or 3) * count))
    packed = packing.pack(np.frombuffer(records, "u1"), size)
    assert packing.unpack(memoryview(packed), size, len(records)).tobytes() == records


def test_unknown_kinds_are_skipped_and_counted(tmp_path):
    segment = read(tmp_path, b"".join(encoded([[(1, 2), (3, 4)]], kind=999)))
    assert [(loss.reason, loss.records) for loss in segment.losses] == [("unknown_events", 2)]
    assert segment.damage == []


def test_records_from_later_and_earlier_writers_are_read(tmp_path):
    longer = frames.encode(SPAN_END.id, 32, 0, 0, SPAN_END.layout.pack(1, 2, 0) + b"new data")
    shorter = frames.encode(SPAN_END.id, 8, 0, 1, (3).to_bytes(8, "little"))
    assert pairs(read(tmp_path, longer + shorter)) == [(1, 2), (3, 0)]


def test_a_header_that_a_kill_interrupted_is_no_damage():
    [first, second, _] = encoded([[(1, 2)], [(3, 4)]])
    unpublished = bytes(4) + second[4 : frames.HEADER_BYTES] + bytes(100)
    assert [type(item) for item in frames.scan(first + unpublished, 0)] == [frames.Frame]


def test_every_bit_of_a_compressed_segment_is_guarded(tmp_path):
    text = frames.encode(TEXT.id, 0, 0, 2, TEXT.layout.pack(1, 4) + b"name")
    compress(read(tmp_path, text + b"".join(encoded([[(1, 2), (3, 4)]]))))
    whole = (tmp_path / "journal/00000/00000000.wfz").read_bytes()
    for bit in range(8 * len(whole)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        assert read(tmp_path, damaged).damage, bit
