"""Copies a trace to a bucket, a round at a time. The bucket is a readable trace throughout."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from warpforge import _threads
from warpforge._journal import deliveries, expiry, host, locks
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._journal.upkeep import Upkeep
from warpforge._schema.tables import TABLES
from warpforge._store import parts, upload_claim
from warpforge._store.bucket import Bucket, BucketError
from warpforge._store.manifest import Manifest, known_slots
from warpforge._store.projector import Progress, no_progress
from warpforge._store.trace import Trace
from warpforge._store.upload_claim import Refusal
from warpforge._store.upload_gaps import DELIVERY
from warpforge._store.upload_source import read_own
from warpforge._store.upload_writer import WriterUpload

_SHARED_KEYS = ("clock-", "device-")
_LOCK_WAIT_S = 60


@dataclass(frozen=True)
class Delivery:
    url: str
    objects: int  # That this call sent, with their size.
    size_bytes: int
    shortfall: str | None = None  # Why the bucket does not have the whole trace.
    is_refused: bool = False  # And trying again would not mend that.
    has_gaps: bool = False  # Some of it had expired before it could be sent.


class Uploader:
    """Its methods raise BucketError, which may pass, and Refusal, which will not."""

    def __init__(self, trace: TraceFolder, url: str, *, is_recording: bool = False) -> None:
        self.trace, self.identity = trace, upload_claim.identify(trace, is_recording=is_recording)
        self.bucket = Bucket(self.identity.fill(url))
        stored = Upkeep.load(trace).upload or ""
        self._is_the_recordings = self.identity.fill(stored).rstrip("/") == self.bucket.url
        self._pool, self._counting = _threads.pool("send", 4), threading.Lock()
        self._writers: dict[int, WriterUpload] = {}
        self._tables: dict[str, int] | None = None
        self._keys: set[str] = set()
        self._is_begun = False
        self.objects = self.size_bytes = 0
        self.problems: dict[int, Exception] = {}  # Of writers whose last round failed here.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _count(self, size_bytes: int) -> None:
        with self._counting:
            self.objects += 1
            self.size_bytes += size_bytes

    def _table_sizes(self) -> dict[str, int]:
        if self._tables is None:
            listed = zip(TABLES, self._pool.map(self.bucket.sizes, TABLES), strict=True)
            self._tables = {f"{t}/{n}": size for t, sizes in listed for n, size in sizes.items()}
        return self._tables

    def _writer(self, slot: int) -> WriterUpload:
        if slot not in self._writers:
            shared = self.bucket, self._pool, self._table_sizes, self._count
            self._writers[slot] = WriterUpload(self.trace, slot, *shared)
        return self._writers[slot]

    def held(self, slot: int) -> Manifest:
        """The bucket's manifest, as this last saw it."""
        return self._writer(slot).held

    def _begin(self, *, afresh: bool) -> None:
        """Claim the URL, and make it a trace with no rows."""
        bucket = self.bucket
        upload_claim.claim(bucket, self.identity)
        empty = {table: parts.empty_part(table) for table in TABLES}
        hashes = json.dumps({table: parts.digest(each) for table, each in empty.items()}).encode()
        if afresh or bucket.read("manifest/empty.json") != hashes:
            names = (f"{table}/{parts.EMPTY_PART}" for table in empty)
            list(self._pool.map(bucket.write, names, empty.values()))
            bucket.write("manifest/empty.json", hashes)
        with contextlib.suppress(OSError):
            bucket.write("journal/upkeep.json", read_own(self.trace, "journal/upkeep.json"))
        bucket.write("warpforge.json", read_own(self.trace, "warpforge.json"))
        self._is_begun = True

    def _send_agreed(self) -> None:
        keys = list_folder(self.trace.join("journal", "agreed"))
        if new := {key for key in keys if key.startswith(_SHARED_KEYS)} - self._keys:
            self._keys |= {*self.bucket.names("journal/agreed")}
        for key in new - self._keys:
            with contextlib.suppress(OSError):
                content = read_own(self.trace, name := f"journal/agreed/{key}")
                if content.endswith(b"\n"):  # Else its claimant is still writing it.
                    self.bucket.write(name, content)
                    self._keys.add(key)

    @contextlib.contextmanager
    def _alone(self, slot: int) -> Iterator[None]:
        """On this host: the others upload other writers."""
        try:
            path = upload_claim.own_file(self.trace, f"{host.boot_id()}-{slot % 8}.lock")
            lock = locks.acquire(path, wait_s=0)
        except OSError:  # A read-only folder, which is not being recorded.
            yield
            return
        if lock is None:
            lock, self._tables = locks.acquire(path, wait_s=_LOCK_WAIT_S), None
        if lock is None:
            raise OSError(f"another upload is busy with process {slot}")
        try:
            yield
        finally:
            os.close(lock)

    def check_trace(self) -> None:
        stored = upload_claim.stored_identity(self.trace)
        is_replaced = stored != self.identity if stored or self.identity.inode else False
        if is_replaced or not os.path.isdir(self.trace.path):
            raise Refusal(f"{self.trace.given} was deleted or replaced during its upload")

    def round(
        self,
        slots: list[int],
        *,
        thorough: bool = False,
        afresh: bool = False,
        progress: Progress = no_progress,
    ) -> None:
        """Send what is new of these writers. One that fails does not hold up the others."""
        self.check_trace()
        if not self._is_begun:
            self._begin(afresh=afresh)
        self._tables, retired = None, expiry.retired(self.trace)
        if slots:
            self._send_agreed()
        for done, slot in enumerate(slots):
            progress(done, len(slots))
            self.check_trace()
            writer, is_retired = self._writer(slot), slot in retired
            try:
                with self._alone(slot):
                    if is_retired:
                        writer.close_retired()
                    else:
                        writer.send(thorough=thorough, afresh=afresh)
            except (OSError, Refusal) as error:
                self.problems[slot] = error
                continue
            self.problems.pop(slot, None)
            if self._is_the_recordings and not is_retired:
                deliveries.note(self.trace, DELIVERY, slot, writer.held.next_segment)

    def send_sealed(self, slot: int) -> None:
        """Between rounds. The next of those meets again whatever is wrong with the folder."""
        self.check_trace()
        with contextlib.suppress(OSError), self._alone(slot):
            self._writer(slot).send_sealed()

    def shortfall(self, slots: list[int]) -> Exception | str | None:
        """Why the bucket does not have the whole of these writers."""
        for slot in slots:
            if slot in self.problems:
                return self.problems[slot]
            if self.held(slot).complete:
                continue
            if self.trace.is_alive(slot):
                return f"process {slot} is still being recorded"
            return f"the tables of process {slot} are unfinished, and cannot be finished here"
        return None

    def delivery(self, shortfall: Exception | str | None) -> Delivery:
        has_gaps = any(writer.has_gaps for writer in self._writers.values())
        why, is_refused = str(shortfall) if shortfall else None, isinstance(shortfall, Refusal)
        return Delivery(self.bucket.url, self.objects, self.size_bytes, why, is_refused, has_gaps)


def every_slot(trace: TraceFolder) -> list[int]:
    retired = expiry.retired(trace)
    return sorted({*known_slots(trace), *(slot for slot in trace.slots() if slot in retired)})


def upload_once(
    trace: TraceFolder,
    url: str,
    *,
    patience_s: float = 15,
    afresh: bool = False,
    progress: Progress = no_progress,
) -> Delivery:
    """Send all that the bucket lacks. It gives up after `patience_s` in which nothing arrives."""
    Trace(trace.given, progress).close()  # Which finishes the tables of writers that have ended.
    with Uploader(trace, url) as uploader:
        slots, sent, deadline = every_slot(trace), 0, time.monotonic() + patience_s
        while True:
            try:
                uploader.round(slots, thorough=True, afresh=afresh, progress=progress)
            except BucketError as error:
                if uploader.objects > sent:
                    sent, deadline = uploader.objects, time.monotonic() + patience_s
                if error.is_lasting or time.monotonic() >= deadline:
                    shortfall: Exception | str | None = error
                    break
                time.sleep(0.5)
            else:
                shortfall = uploader.shortfall(slots)
                break
        return uploader.delivery(shortfall)
