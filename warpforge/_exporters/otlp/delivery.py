"""Sends parcels, skips what a bookmark says is delivered, and counts what cannot be."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Self

from warpforge._exporters.otlp.bookmark import Bookmark, Point
from warpforge._exporters.otlp.parcels import Message, Parcel
from warpforge._exporters.otlp.report import Report
from warpforge._exporters.otlp.transport.courier import Courier, Undelivered, Unsupported
from warpforge._exporters.otlp.transport.settings import Destination, Signal


class Patience:
    """How long the receiver may make no progress. Another thread may change it at any time."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._seconds, self._since, self.deadline = seconds, 0.0, math.inf

    def limit(self, seconds: float, in_all_s: float) -> None:
        """From now on. A request that has long been retried gets the whole of it too."""
        self._since = time.monotonic()
        self._seconds, self.deadline = seconds, self._since + in_all_s

    def for_request(self, began: float) -> float:
        return min(max(began, self._since) + self._seconds, self.deadline) - began


class Delivery:
    def __init__(
        self,
        destinations: Mapping[Signal, Destination],
        bookmark: Bookmark,
        report: Report,
        patience: Patience,
        on_trouble: Callable[[str], None],
    ) -> None:
        self._destinations, self._bookmark, self._report = destinations, bookmark, report
        self._patience, self._began = patience, 0.0
        self._courier = Courier(destinations, lambda: patience.for_request(self._began), on_trouble)
        self._points: dict[str, Point] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._courier.__exit__(*exception)

    def deliver(self, parcel: Parcel, resource: Message, slot: int, segment: int | None) -> None:
        """With no `segment`, the parcel is of a moment that will not come again."""
        report, signal = self._report, parcel.signal
        if not parcel.size or signal not in self._destinations or signal in report.not_taken:
            return
        name, before, done = f"{slot}.{parcel.stream}", 0, 0
        if segment is not None:
            last, count = self._points.get(name, (segment, 0))
            before = count if last == segment else 0
            self._points[name] = (segment, before + parcel.size)
            marked, count = self._bookmark.points.get(name, (-1, 0))
            done = parcel.size if marked > segment else (count - before) * (marked == segment)
            done = min(max(done, 0), parcel.size)
            report.earlier[signal] += done
        try:
            for body, count in () if signal in report.failures else parcel.requests(resource, done):
                self._send(signal, body, count)
                done += count
                if segment is not None:
                    self._bookmark.points[name] = (segment, before + done)
                    report.resumable = self._bookmark.save()
        except Undelivered as error:
            if isinstance(error, Unsupported) and signal is not Signal.traces:
                report.not_taken.add(signal)
                return
            self._give_up(signal, error.reason)
        report.unsent[signal] += parcel.size - done

    def _send(self, signal: Signal, body: bytes, count: int) -> None:
        self._began = time.monotonic()
        if self._began > self._patience.deadline:
            raise Undelivered(f"{self._report.endpoint} had not caught up when the time ran out")
        receipt = self._courier.send(signal, body)
        rejected = min(max(receipt.rejected, 0), count)
        self._report.sent[signal] += count
        self._report.rejected[signal] += rejected
        self._bookmark.rejected += rejected
        self._report.remark = receipt.message or self._report.remark

    def _give_up(self, signal: Signal, reason: str) -> None:
        """A receiver that takes no spans is not kept waiting for again, with logs and metrics."""
        failed = self._destinations[signal]
        for other, where in self._destinations.items():
            same = (where.host, where.port) == (failed.host, failed.port)
            if other is signal or (same and signal is Signal.traces):
                self._report.failures.setdefault(other, reason)
