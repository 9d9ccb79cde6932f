"""A kernel's span carries its operation and its salt, however late that comes."""

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans

from tests.driving import rows
from tests.otlp.sending import exported, the
from tests.otlp.test_folding import TOTALS, kernel_totals
from tests.salt.readings import blocks, recording, run, scattered, traced
from warpforge._exporters.otlp import annotations
from warpforge._exporters.otlp.placement import Run
from warpforge._exporters.otlp.translator import Translator
from warpforge._exporters.otlp.transport.settings import Signal
from warpforge._journal.layout import TraceFolder
from warpforge._journal.operations import Reading
from warpforge._store.follower import Follower


def ours(span):
    about = {key.removeprefix("warpforge."): item for key, item in span["attributes"].items()}
    return {key: item for key, item in about.items() if key.startswith(("salt", "operation"))}


def test_a_span_has_its_operation_phases_imbalance_and_worst_site(tmp_path):
    uneven = blocks(4, cycles=(1, 3, 0, 0))
    uneven["end"][2] += 4000
    with recording(tmp_path / "t"):
        run(traced(), "traced", salt="trace")
        run(Reading(uneven, phases=["fetch", "mix"]), "own")
        run(None, "cublas", tier="production", salt="none")
    spans = exported(tmp_path / "t").spans()
    assert ours(the(spans, "cublas")).keys() < ours(the(spans, "own")).keys()
    assert ours(the(spans, "own")) == {
        "operation.id": rows(tmp_path / "t", "select operation_id from kernels")[1][0],
        "operation.name": "matmul",
        "operation.shape": "64x32x16",
        "operation.tier": "optimized_observable",
        "operation.flops": 6_000_000,
        "operation.bytes": 9000,
        "salt.level": "timing",
        "salt.blocks": 4,
        "salt.imbalance": 2.5,
        "salt.share.fetch": 0.25,
        "salt.share.mix": 0.75,
    }
    site = {"kind": "global", "file": "sgemm.cu", "line": 2, "excess": 8}
    site["text"] = "x = *WF_GLOBAL(a + 8 * i);"
    found = ours(the(spans, "traced"))
    assert {key: found[f"salt.worst_site.{key}"] for key in site} == site


def test_late_salt_reaches_its_own_span_and_folded_totals_stay_exact(tmp_path):
    trace = scattered(tmp_path / "t")
    abouts = [span["attributes"] for span in exported(trace).spans()]
    key = "warpforge.salt.share.load"
    shares = {about["warpforge.kernel.id"]: about[key] for about in abouts if key in about}
    expected = rows(trace, "select kernel_id, share from salt_phases where phase = 'load'")
    assert len(expected) == 16
    assert shares == pytest.approx(dict(expected))
    assert kernel_totals(exported(trace, budget=5).spans()) == rows(trace, TOTALS)


class Streams:
    """What an export would send of each stream in each segment."""

    def __init__(self, path):
        self._follower, self._translator, self.sent = Follower(TraceFolder(path), 0), None, {}

    def _note(self, segment, parcels):
        for parcel in parcels:
            if parcel.size and parcel.stream in ("kernels", "salted", "spans"):
                items = map(ScopeSpans.FromString, parcel.encode(slice(None)).to_pylist())
                self.sent.setdefault((segment, parcel.stream), []).extend(items)

    def poll(self):
        projection = self._follower.projection
        for chunk in self._follower.poll():
            if not self._translator:
                [process] = projection.facts.closing_rows(alive=True, unconfirmed=0)["processes"]
                process["process_id"] = 0
                run = Run.of(process)
                self._translator = Translator(projection, process, run, 36, {Signal.traces})
            self._note(chunk.segment, self._translator.take_in(chunk))
        if not self._follower.alive:
            self._note(None, self._translator.close(self._follower.tail()))
        return self.sent


def test_streams_do_not_depend_on_when_the_journal_was_read(tmp_path, monkeypatch):
    monkeypatch.setattr(annotations, "MOST_HELD", 4)
    live = Streams(tmp_path)
    scattered(tmp_path, after_each=live.poll)
    sent = live.poll()
    assert sent == Streams(tmp_path).poll()
    assert sum(stream == "salted" for _, stream in sent) > 2
    assert sent[None, "spans"][0].spans[0].name == "sgemm (folded)"


def test_a_kernel_is_held_only_for_so_long(tmp_path, monkeypatch):
    with recording(tmp_path, segment_bytes=300) as writer:
        run(None)
        writer.log("event", "info", "a later segment" * 30, None)
    assert (None, "salted") in Streams(tmp_path).poll()
    for limit in ("MOST_HELD", "PATIENCE_NS"):
        with monkeypatch.context() as patch:
            patch.setattr(annotations, limit, 0)
            [segment] = [at for at, stream in Streams(tmp_path).poll() if stream == "salted"]
            assert segment is not None
