"""The process of a live export. It lasts as long as the recording, whoever is killed.

Several ranks may each start one for the same trace. The one with the bookmark's lock does the work,
and the others stand by, with nothing heavy imported, in case it ends before they do.
"""

import contextlib
import json
import os
import threading
import time

from warpforge import _threads
from warpforge._diagnostics import debug
from warpforge._errors import WarpForgeError, warn
from warpforge._exporters.otlp.bookmark import Bookmark
from warpforge._exporters.otlp.options import Options, endpoint_of
from warpforge._exporters.otlp.patience import Patience
from warpforge._exporters.otlp.report import Report
from warpforge._exporters.otlp.transport.settings import Destination, Signal
from warpforge._journal import liveness
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep

_POLL_S = 0.5
_PATIENCE_S = 5.0  # For a receiver that makes no progress, once the recording has ended.
_RUN_WAITS_S, _PROGRAM_WAITS_S, _ALONE_S = 30.0, 5.0, 600.0


def _metrics_interval_s() -> float:
    given = os.environ.get("OTEL_METRIC_EXPORT_INTERVAL", "").strip()
    return int(given) / 1000 if given.isascii() and given.isdigit() else 10.0


class _Starter:
    """`warpforge run`, or a program with a `trace()` block. It asks once, and is answered once."""

    def __init__(self, trace: TraceFolder, *, in_program: bool, resume_command: str) -> None:
        self._trace, self._in_program, self.resume = trace, in_program, f"`{resume_command}`"
        self.patience = Patience()
        self.asked, self.over = threading.Event(), threading.Event()
        self._answering = threading.Lock()
        self._warned: set[str] = set()

    def answer(self, lines: list[str]) -> None:
        """The first answer lets the starter go, and whoever waits for the end of its output."""
        with self._answering:
            with contextlib.suppress(OSError):
                os.write(1, json.dumps(lines).encode())
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)

    def tell(self, report: Report) -> None:
        self.answer((report.problems if self._in_program else report.lines)(self.resume))

    def leave_early(self, report: Report) -> None:
        """Its own part is sent, while others are still recording."""
        others = [] if self._in_program else ["processes are still recording, and being exported"]
        self.answer([*others, *report.problems(self.resume)])

    def _let_go(self, why: str) -> None:
        self.answer([f"{why}; the export goes on alone. If it fails, {self.resume} resumes it"])

    def _let_go_later(self) -> None:
        time.sleep(_PROGRAM_WAITS_S)
        self._let_go("the export is behind")

    def warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warn(message)

    def on_trouble(self, reason: str) -> None:
        if self._in_program and self.asked.is_set():
            self._let_go(reason)
        else:
            lost = "nothing is lost" + " until the ring drops it" * Upkeep.load(self._trace).is_ring
            self.warn_once("trouble", f"{reason}; the program is not held up, and {lost}")

    def stand_by(self) -> bool:
        if self._in_program and self.asked.is_set():
            self.answer([])
        return time.monotonic() < self.patience.deadline

    def _is_recording(self) -> bool:
        return any(map(self._trace.is_alive, liveness.home_slots(self._trace)))

    def watch(self) -> None:
        """Decides when the recording is over. The other threads may be busy retrying."""
        died = not os.read(0, 1)
        self.asked.set()
        alone = died or self._in_program or self._is_recording()
        if died:
            self.answer([])
        elif alone:
            _threads.Thread(name="timer", target=self._let_go_later).start()
        while self._is_recording():
            time.sleep(0.1)
        self.patience.limit(_PATIENCE_S, _ALONE_S if alone else _RUN_WAITS_S)
        self.over.set()


def _follow(
    trace: TraceFolder,
    destinations: dict[Signal, Destination],
    bookmark: Bookmark,
    starter: _Starter,
    report: Report,
    caught_up: threading.Event,
) -> list[int]:
    """Returns the writers that it has seen to their end."""
    from warpforge._exporters.otlp.delivery import Delivery
    from warpforge._exporters.otlp.export import Export

    patience, on_trouble = starter.patience, starter.on_trouble
    with Delivery(destinations, bookmark, report, patience, on_trouble=on_trouble) as delivery:
        export, interval_s = Export(trace, delivery, owes_all=True), _metrics_interval_s()
        metrics_due = time.monotonic() + interval_s
        while not starter.over.is_set():
            asked = starter.asked.is_set()
            export.catch_up()
            if time.monotonic() >= metrics_due:
                export.send_metrics()
                metrics_due = time.monotonic() + interval_s
            if failed := " and ".join(report.failures):
                later = f"{starter.resume} resumes it afterwards"
                starter.warn_once("failure", f"the live export of {failed} has stopped: {later}")
            if report.expired:
                starter.warn_once(
                    "expired", "the ring has dropped events that were not exported yet"
                )
            if not starter.over.wait(_POLL_S) and asked:
                caught_up.set()
        export.catch_up(final=True)
    return export.ended


def _export(trace: TraceFolder, options: Options, bookmark: Bookmark, starter: _Starter) -> Report:
    destinations = options.destinations()
    label = endpoint_of(destinations)
    if bookmark.covers_all:
        return Report(label, overtaken=True)
    if not bookmark.found:
        bookmark.start_again(options.budget, options.slow_ns)
    if is_ring := Upkeep.load(trace).is_ring:
        bookmark.tell_ring(destinations)
    bookmark.finished = []
    total = Report(label, resumable=bookmark.save(), slow_ns=bookmark.slow_ns, is_ring=is_ring)
    # Spans have a reader of their own, so that a backend for logs that is down holds none back.
    spans = {signal: destinations.pop(signal) for signal in {Signal.traces} & {*destinations}}
    groups = [(group, Report(label), threading.Event()) for group in (spans, destinations) if group]
    import warpforge._exporters.otlp.export  # noqa: F401 - once, and not by two threads at a time

    pool = _threads.pool("export")
    jobs = [
        pool.submit(_follow, trace, group, bookmark, starter, report, caught_up)
        for group, report, caught_up in groups
    ]
    while not all(job.done() for job in jobs):
        for job in jobs:
            if job.done():
                job.result()
        if all(caught_up.is_set() for *_, caught_up in groups) and not starter.over.is_set():
            starter.leave_early(total.merged(*(report for _, report, _ in groups)))
        time.sleep(0.05)
    ended = set.intersection(*({*job.result()} for job in jobs))
    total = total.merged(*(report for _, report, _ in groups))
    if total.finished:  # It is kept, for a rank that has yet to begin.
        bookmark.finished = sorted(ended)
        bookmark.save()
    return total


def main(path: str) -> None:
    brief = json.loads(os.environ.pop("WARPFORGE_BRIEF"))
    trace, options = TraceFolder(path), Options(**brief.pop("options"))
    starter = _Starter(trace, **brief)
    _threads.Thread(name="watch", target=starter.watch, daemon=True).start()
    try:
        endpoint = endpoint_of(options.destinations())
        with Bookmark(trace, endpoint, starter.stand_by, is_live=True) as bookmark:
            report = _export(trace, options, bookmark, starter)
        starter.tell(report)
    except Exception as error:  # Its standard error is the program's, which gets no traceback.
        import traceback

        debug("otlp_failed", traceback=traceback.format_exc())
        why = error if isinstance(error, OSError | WarpForgeError) else type(error).__name__
        starter.answer([f"the live export has failed ({why}): {starter.resume} goes on with it"])
    os._exit(0)
