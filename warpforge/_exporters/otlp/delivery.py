"""Sends parcels, skips what a bookmark says is delivered, and counts what cannot be."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Self

from warpforge._exporters.otlp import parcels
from warpforge._exporters.otlp.bookmark import Bookmark, Point
from warpforge._exporters.otlp.parcels import Message, Parcel
from warpforge._exporters.otlp.patience import Patience
from warpforge._exporters.otlp.report import Report
from warpforge._exporters.otlp.transport.courier import (
    Courier,
    Receipt,
    Refused,
    TooLarge,
    Undelivered,
    Unsupported,
)
from warpforge._exporters.otlp.transport.settings import Destination, Signal


class Delivery:
    """With `skip_refused`, a request that the receiver calls bad counts as rejected."""

    def __init__(
        self,
        destinations: Mapping[Signal, Destination],
        bookmark: Bookmark,
        report: Report,
        patience: Patience,
        *,
        on_trouble: Callable[[str], None] = lambda reason: None,
        skip_refused: bool = False,
    ) -> None:
        self.destinations, self.bookmark, self.report = destinations, bookmark, report
        self.patience, self._skip_refused, self._began = patience, skip_refused, 0.0
        self._courier = Courier(destinations, lambda: patience.for_request(self._began), on_trouble)
        self._points: dict[str, Point] = {}
        self._request_bytes = parcels.REQUEST_BYTES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._courier.__exit__(*exception)

    def deliver(self, parcel: Parcel, resource: Message, slot: int, segment: int | None) -> None:
        """With no `segment`, the parcel is of a moment that will not come again."""
        report, signal = self.report, parcel.signal
        if not parcel.size or signal not in self.destinations or signal in report.not_taken:
            return
        name, before, done = f"{slot}.{parcel.stream}", 0, 0
        if segment is not None:
            last, count = self._points.get(name, (segment, 0))
            before = count if last == segment else 0
            self._points[name] = (segment, before + parcel.size)
            marked, count = self.bookmark.points.get(name, (-1, 0))
            done = parcel.size if marked > segment else (count - before) * (marked == segment)
            done = min(max(done, 0), parcel.size)
            report.earlier[signal] += done
        try:
            for count in () if signal in report.failures else self._send(parcel, resource, done):
                done += count
                if segment is not None:
                    self.bookmark.points[name] = (segment, before + done)
                    report.resumable = self.bookmark.save()
        except Undelivered as error:
            # One that has taken this signal before is only out of order for the moment.
            never_took = not report.sent[signal] and not report.earlier[signal]
            if isinstance(error, Unsupported) and signal is not Signal.traces and never_took:
                report.not_taken.add(signal)
                return
            hint = "; --skip-refused passes over it" if isinstance(error, Refused) else ""
            self._give_up(signal, error.reason + hint)
        report.unsent[signal] += parcel.size - done

    def _send(self, parcel: Parcel, resource: Message, done: int) -> Iterator[int]:
        """Gives the number of items in each request that has been answered."""
        while done < parcel.size:
            for body, count in parcel.requests(resource, done, self._request_bytes):
                try:
                    self._post(parcel.signal, body, count)
                except TooLarge:
                    self._request_bytes = len(body) // 2
                    break
                done += count
                yield count

    def _post(self, signal: Signal, body: bytes, count: int) -> None:
        report, self._began = self.report, time.monotonic()
        if self._began > self.patience.deadline:
            raise Undelivered(f"{report.endpoint} had not caught up when the time ran out")
        try:
            receipt = self._courier.send(signal, body)
        except Refused as error:
            if isinstance(error, TooLarge) and count > 1:
                raise
            if not self._skip_refused:
                raise Refused(error.reason) from None
            receipt = Receipt(count, error.reason)
        rejected = min(max(receipt.rejected, 0), count)
        report.sent[signal] += count
        report.rejected[signal] += rejected
        self.bookmark.rejected += rejected
        report.remark = receipt.message or report.remark

    def _give_up(self, signal: Signal, reason: str) -> None:
        """A receiver that takes no spans is not kept waiting for again, with logs and metrics."""
        failed = self.destinations[signal]
        for other, where in self.destinations.items():
            same = (where.host, where.port) == (failed.host, failed.port)
            if other is signal or (same and signal is Signal.traces):
                self.report.failures.setdefault(other, reason)
