"""An export of a whole trace, finished or live. The journal is its only queue."""

import time

from warpforge._exporters.otlp.bookmark import Bookmark
from warpforge._exporters.otlp.delivery import Delivery
from warpforge._exporters.otlp.options import Options, endpoint_of
from warpforge._exporters.otlp.patience import Patience
from warpforge._exporters.otlp.report import Report
from warpforge._exporters.otlp.runs import Runs
from warpforge._exporters.otlp.translator import Translator
from warpforge._journal import expiry
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._store.facts import Row
from warpforge._store.follower import Chunk, Follower
from warpforge._store.manifest import known_slots
from warpforge._store.projector import Progress, no_progress, require_journal

_AFTER_ALL = 1 << 32  # The segment of what is sent when a writer has ended.
_MOST_NAMELESS = 4  # Chunks that wait for an undamaged segment to say who wrote them.
_COUNTING_S = 2.0  # Past the deadline, the time for counting what is unsent.


class _Source:
    def __init__(self, trace: TraceFolder, slot: int) -> None:
        self._trace, self.slot, self.follower = trace, slot, Follower(trace, slot)
        self.translator: Translator | None = None
        self.waiting: list[Chunk] = []

    @property
    def process(self) -> Row:
        rows = self.follower.projection.facts.closing_rows(alive=self.follower.alive, unconfirmed=0)
        return rows["processes"][0] | {"process_id": self.slot}

    def is_hole(self, chunk: Chunk) -> bool:
        """Whether it stands for segments that a ring has dropped."""
        is_empty = chunk.ends_segment and not chunk.events.records
        return is_empty and expiry.has_gone(self._trace, self.slot, chunk.segment)

    @property
    def is_cut_short(self) -> bool:
        """Whether a ring has taken the rest of the writer from under the export."""
        is_in_hole = bool(self.waiting) and self.is_hole(self.waiting[-1])
        return is_in_hole and expiry.is_retired(self._trace, self.slot)


class Export:
    """Reads a trace's writers, and hands what they say to a delivery.

    One that `owes_all` has missed whatever a ring drops before it is sent. Another was asked only
    for what there is.
    """

    def __init__(self, trace: TraceFolder, delivery: Delivery, *, owes_all: bool = False) -> None:
        self._owes_all = owes_all
        self._trace, self._delivery, self.report = trace, delivery, delivery.report
        self.ended: list[int] = []  # The writers that it has seen to their end.
        self._sources: dict[int, _Source] = {}
        self._closed: set[int] = set()
        self._runs = Runs()

    def catch_up(self, *, final: bool = False, progress: Progress = no_progress) -> None:
        """Send what is new. With `final`, also all that is unsettled, as it stands."""
        self._delivery.bookmark.check_trace()
        slots = [slot for slot in self._delivery.bookmark.slots() if slot not in self._closed]
        retired = expiry.retired(self._trace)
        for slot in filter(retired.__contains__, slots):
            self._give_up(slot)
        slots = [slot for slot in slots if slot not in self._closed]
        segments = {slot: self._trace.segments(slot) for slot in slots}
        done, total = 0, sum(map(len, segments.values()))
        first = next((slot for slot in self._trace.slots() if slot not in retired), None)
        for slot in filter(segments.get, slots):
            if not self._runs and first is not None and first not in slots:
                self._ask_other_host(first)
            if not self._runs and slot != first and not final:
                return  # The first process names the run.
            if slot not in self._sources:
                self._sources[slot] = _Source(self._trace, slot)
            source = self._sources[slot]
            for chunk in source.follower.poll():
                source.waiting.append(chunk)
                is_named = source.process["writer_id"] or len(source.waiting) > _MOST_NAMELESS
                if is_named and not source.is_hole(chunk):  # The next chunk says how wide it is.
                    self._translate(source)
                done += chunk.ends_segment
                progress(done, max(done, total))
                if time.monotonic() > self._delivery.patience.deadline + _COUNTING_S:
                    self.report.counted_all = False
                    return
            if source.is_cut_short:
                self._give_up(slot)
            elif final or not source.follower.alive:
                self._close(source)
        for parcel, resource in self._runs.spans() if final else ():
            self._delivery.deliver(parcel, resource, 0, _AFTER_ALL)

    def _ask_other_host(self, slot: int) -> None:
        """Who that writer is. Its events are for its own host's export to send."""
        source = _Source(self._trace, slot)
        if any(source.process["writer_id"] for _ in source.follower.poll()):
            self._runs.of(source.process)

    def send_metrics(self) -> None:
        for source in self._sources.values():
            if source.translator and not self.report.failures:
                resource = self._runs.of(source.process).resources.of(source.process)
                self._delivery.deliver(source.translator.metrics(), resource, source.slot, None)

    def _translate(self, source: _Source) -> Translator:
        self._delivery.bookmark.check_trace()  # What was just read may be another trace's.
        process = source.process
        named = self._runs.of(process)
        if not source.translator:
            bookmark, signals = self._delivery.bookmark, {*self._delivery.destinations}
            projection = source.follower.projection
            source.translator = Translator(
                projection, process, named.run, bookmark.budget, signals, bookmark.slow_ns
            )
        resource = named.resources.of(process)
        while source.waiting:
            chunk = source.waiting.pop(0)
            after = chunk.segment + 1
            if is_hole := source.is_hole(chunk):
                after = source.waiting[0].segment if source.waiting else after
                if not self._miss(source.slot, chunk.segment, after) and self._owes_all:
                    chunk = chunk._replace(rows=chunk.rows | {"losses": []})
            for parcel in source.translator.take_in(chunk):
                self._delivery.deliver(parcel, resource, source.slot, chunk.segment)
            if is_hole:
                source.translator.note_hole()
            if chunk.ends_segment:
                self._pass_to(source.slot, after)
        return source.translator

    def _pass_to(self, slot: int, next_segment: int) -> None:
        signals = self._delivery.destinations.keys() - self.report.failures.keys()
        self._delivery.bookmark.pass_to(slot, signals, next_segment)

    def _miss(self, slot: int, first: int, after: int) -> bool:
        """Note the segments of a hole that had not been sent, and say whether there are any."""
        first = max(first, self._delivery.bookmark.passed(slot, self._delivery.destinations))
        if first < after and self._owes_all:
            self.report.expired.append((slot, first, None if after > _AFTER_ALL else after - 1))
        return first < after

    def _give_up(self, slot: int) -> None:
        """On a writer of which a ring has left nothing."""
        self._miss(slot, 0, _AFTER_ALL + 1)
        self._pass_to(slot, _AFTER_ALL + 1)
        self._sources.pop(slot, None)
        self._closed.add(slot)
        self.ended.append(slot)

    def _close(self, source: _Source) -> None:
        translator, process = self._translate(source), source.process
        named = self._runs.of(process)
        resource, segment = (
            named.resources.of(process),
            None if source.follower.alive else _AFTER_ALL,
        )
        for parcel in translator.close(source.follower.tail()):
            self._delivery.deliver(parcel, resource, source.slot, segment)
        if not source.follower.alive:
            self._pass_to(source.slot, _AFTER_ALL + 1)
            self.report.resumable = self._delivery.bookmark.save()
        self.report.left_out += translator.left_out
        self.report.losses |= translator.losses
        self.ended += [] if source.follower.alive else [source.slot]
        self.report.origins |= translator.origins
        named.extents[source.slot] = translator.extent
        self._closed.add(source.slot)
        del self._sources[source.slot]


def export(
    trace: TraceFolder, options: Options, patience_s: float, progress: Progress = no_progress
) -> Report:
    """All of a trace as it is now, going on from an unfinished export to the same endpoint."""
    trace.check()
    for slot in known_slots(trace):
        require_journal(trace, slot)
    destinations, deadline = options.destinations(), time.monotonic() + patience_s
    report = Report(endpoint_of(destinations), is_ring=Upkeep.load(trace).is_ring)
    with Bookmark(trace, report.endpoint, lambda: time.monotonic() < deadline) as bookmark:
        is_new = not bookmark.found or bookmark.covers_all
        differs = bookmark.found and options.differs_from(bookmark.budget, bookmark.slow_ns)
        if options.afresh or differs:
            bookmark.start_again(options.budget, options.slow_ns)
        elif is_new and bookmark.waited:
            return Report(report.endpoint, overtaken=True)
        elif is_new:
            bookmark.start_again(options.budget, options.slow_ns)
        bookmark.finished, report.slow_ns = [], bookmark.slow_ns
        bookmark.tell_ring(destinations)
        report.rejected_earlier, report.resumable = bookmark.rejected, bookmark.save()
        patience, skip = Patience(patience_s), options.skip_refused
        with Delivery(destinations, bookmark, report, patience, skip_refused=skip) as delivery:
            Export(trace, delivery, owes_all=bookmark.found).catch_up(final=True, progress=progress)
        if report.finished:
            bookmark.discard()
    return report
