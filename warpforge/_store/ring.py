"""Keeps a trace within its size and age. The caller has the lead.

It needs no projector and waits for none. Each drop is recorded first, and then done by sweeping
away whatever the records name, so a kill at any point leaves only files for the next sweep.
"""

import contextlib
import errno
import os
import time
from collections import defaultdict
from typing import TYPE_CHECKING

from warpforge._diagnostics import debug
from warpforge._errors import WarpForgeError, warn
from warpforge._journal import claims, deliveries, expiry, host, liveness, locks
from warpforge._journal.expiry import Expired
from warpforge._journal.layout import TraceFolder
from warpforge._journal.ring_mark import Mark
from warpforge._journal.upkeep import Upkeep
from warpforge._store.manifest import Manifest, manifest_path
from warpforge._store.part_files import part_path
from warpforge._store.ring_headroom import Headroom
from warpforge._store.ring_order import Surroundings, to_drop
from warpforge._store.ring_removal import forget, leave_tombstone, remove
from warpforge._store.ring_survey import File, Survey, Unit, WriterFiles, units_of

if TYPE_CHECKING:
    from warpforge._store.ring_backlog import Backlog

_SHORTEST_REST_S, _LONGEST_REST_S = 0.03, 1.0
_OVERFULL_S = 3.0
_ABANDONED_DRAFT_NS = 60 * 10**9
_MOST_RETIRING = 256  # In one round, as each holds a descriptor.
_MOST_ROW_BYTES = 512 << 10  # In each record of expiry.


class Ring:
    def __init__(self, trace: TraceFolder, upkeep: Upkeep, mark: Mark | None = None) -> None:
        self._trace, self._upkeep, self._mark = trace, upkeep, mark
        self._survey: Survey | None = None
        self._manifests: dict[int, tuple[File | None, Manifest]] = {}
        self._expired: dict[int, Expired] = {}
        self._retired = expiry.retired(trace)
        self._unsynced: set[int | None] = set()
        self._buried: set[int] = set()
        self._headroom = Headroom()
        self._left_bytes, self._next_chores = 0, 0.0
        self._overfull_since: float | None = None
        self._has_news = True
        self._backlog: Backlog | None = None
        self._units: list[Unit] = []

    def tend(self, *, last: bool = False, has_arrow: bool = True) -> float:
        """Look once, and drop what is due. Returns the seconds until it should look again.

        Without `has_arrow` it puts off what would wait for that import, in which a ring can fill.
        """
        began, began_cpu = time.monotonic(), time.thread_time()
        before, survey = self._survey, Survey(self._trace, self._survey)
        self._check_trace()
        self._survey, size_bytes, limit = survey, survey.size_bytes, self._upkeep.max_size_bytes
        grown = max(survey.written_since(before), size_bytes - self._left_bytes) if before else 0
        self._headroom.note(began, grown)
        excess_bytes = size_bytes - self._headroom.aim_bytes(limit, last=last) if limit else None
        has_chores = last or began >= self._next_chores
        rest_s = max(_SHORTEST_REST_S, 4 * (time.thread_time() - began_cpu))
        if has_chores or (excess_bytes or 0) > 0 or self._is_behind(survey):
            size_bytes -= self._expire(survey, excess_bytes)
        if has_chores:
            if has_arrow:
                self._do_chores(survey)
            period_s = min(_LONGEST_REST_S, (self._upkeep.max_age_s or 8) / 8)
            self._next_chores = began + max(period_s, 20 * (time.thread_time() - began_cpu))
        self._left_bytes = size_bytes
        debug(
            "ring",
            found_bytes=survey.size_bytes,
            left_bytes=size_bytes,
            took_s=time.monotonic() - began,
        )
        until_chores_s = self._next_chores - time.monotonic()
        if not limit:
            return max(rest_s, min(until_chores_s, _LONGEST_REST_S))
        self._note_size(size_bytes, limit)
        fills_in_s = self._headroom.safe_rest_s(limit - size_bytes)
        return max(min(rest_s, _LONGEST_REST_S), min(fills_in_s, until_chores_s, 5.0))

    def _check_trace(self) -> None:
        if self._mark and not self._mark.holds():
            raise OSError(errno.ESTALE, "it is no longer this ring's folder", self._trace.path)

    def _is_behind(self, survey: Survey) -> bool:
        return survey.raw_bytes * 4 > (self._upkeep.max_size_bytes or 1 << 62)

    def relieve(self, for_s: float) -> bool:
        """Work on the backlog, if there is one. It may be called on another thread."""
        if not (self._survey and self._is_behind(self._survey)):
            return False
        from warpforge._store.ring_backlog import Backlog

        self._backlog = self._backlog or Backlog(self._trace, self._upkeep.slow_span_s)
        return self._backlog.work_on(self._units, time.monotonic() + for_s)

    def _note_size(self, size_bytes: int, limit: int) -> None:
        if size_bytes <= limit:
            self._overfull_since = None
        elif self._overfull_since is None:
            self._overfull_since = time.monotonic()
        elif time.monotonic() - self._overfull_since >= _OVERFULL_S:
            with contextlib.suppress(OSError), open(self._trace.join("journal", "overfull"), "x"):
                live = sum(map(self._trace.is_alive, self._expired))
                warn(
                    f"{self._trace.given} cannot be kept within {limit / 1e6:,.0f} MB: the open "
                    f"segments of live processes ({live}), and other files that cannot be "
                    f"dropped, take {size_bytes / 1e6:,.0f} MB. Give a larger --max-size"
                )

    def _manifest(self, slot: int, files: WriterFiles) -> Manifest:
        if slot not in self._manifests or self._manifests[slot][0] != files.manifest:
            manifest = (files.manifest and Manifest.load(self._trace.path, slot)) or Manifest()
            self._manifests[slot] = files.manifest, manifest
            self._has_news |= bool(self._expired[slot].runs)
        return self._manifests[slot][1]

    def _expire(self, survey: Survey, excess_bytes: int | None) -> int:
        """Returns the bytes that it has freed."""
        trace, age_s = self._trace, self._upkeep.max_age_s
        offset = claims.agreed_value(trace, f"clock-{host.boot_id()}")
        now_ns = time.time_ns() if offset is None else host.now() + offset
        skew_ns = now_ns - time.time_ns()
        freed = self._sweep(survey)
        units: dict[int, list[Unit]] = {}
        has_ended = True
        for slot, files in survey.writers.items():
            if files.segments and slot in self._expired:
                manifest = self._manifest(slot, files)
                alive = not manifest.complete and trace.is_alive(slot)
                # If it ended since the survey, it may have made segments that are not in that.
                if not alive and not manifest.complete:
                    alive = max(trace.segments(slot), default=0) > max(files.segments)
                has_ended &= not alive
                expired = self._expired[slot]
                units[slot] = units_of(slot, files, manifest, expired, alive=alive, skew_ns=skew_ns)
        owed: dict[int, dict[str, int]] = {}
        is_full = excess_bytes is not None and excess_bytes > freed

        def owed_by(slot: int) -> dict[str, int]:
            if slot not in owed:
                owed[slot] = deliveries.owed(trace, slot)
            return owed[slot]

        every = [unit for each in units.values() for unit in each]
        slow = [each for _, manifest in self._manifests.values() for each in manifest.all_slow()]
        if self._backlog:
            self._backlog.describe(every)
            slow += self._backlog.slow()
        if has_ended and every:  # Its last moments must not age while its tables are finished.
            now_ns = min(now_ns, max(unit.end_ns for unit in every))
        surroundings, age_ns = Surroundings(slow), int((age_s or 0) * 1e9)
        if excess_bytes is None:  # Nothing else would bound them.
            surroundings.limit_before(now_ns - age_ns, age_ns)
        chosen = to_drop(
            every,
            excess_bytes=None if excess_bytes is None else excess_bytes - freed,
            oldest_ns=now_ns - age_ns if age_s else None,
            surroundings=surroundings,
            is_owed=lambda u: (
                is_full and any(n <= u.last_segment for n in owed_by(u.slot).values())
            ),
        )
        going = set(map(id, chosen))
        self._units = [unit for unit in every if id(unit) not in going]
        by_writer = defaultdict[int, list[Unit]](list)
        for unit in chosen:
            by_writer[unit.slot].append(unit)
        ended: dict[int, Expired] = {}
        with contextlib.ExitStack() as leases:
            for slot, dropped in by_writer.items():
                if (
                    dropped[-1].is_last
                    and len(ended) < _MOST_RETIRING
                    and self._lease(slot, leases)
                ):
                    ended[slot] = self._with(slot, dropped, owed_by(slot))
                elif dropped := [unit for unit in dropped if not unit.is_last]:
                    self._drop(slot, dropped, owed_by(slot))
                    freed += self._sweep_writer(slot, survey.writers[slot])
            if ended:
                self._retire(ended)
                freed += self._sweep(survey)
        return freed

    def _lease(self, slot: int, leases: contextlib.ExitStack) -> bool:
        is_complete = self._manifests[slot][1].complete
        if not is_complete and liveness.is_tended_elsewhere(self._trace, slot):
            return False
        if os.path.islink(self._trace.join("manifest")):  # No projector works through one.
            return True
        os.makedirs(self._trace.join("manifest"), exist_ok=True)
        lease = locks.acquire(manifest_path(self._trace.path, slot, ".lease"))
        if lease is not None:
            leases.callback(os.close, lease)
        return lease is not None

    def _with(self, slot: int, dropped: list[Unit], owed: dict[str, int]) -> Expired:
        """The writer's record, once `dropped` are in it."""
        total = Expired()
        total.add(self._expired[slot])
        for unit in dropped:
            unsent = {name: sum(n >= first for n in unit.segments) for name, first in owed.items()}
            runs = [[unit.first_segment, unit.last_segment]]
            unsent = {name: count for name, count in unsent.items() if count}
            count, until_ns = len(unit.segments), max(unit.end_ns, 0)
            total.add(Expired(runs, count, unit.events, until_ns, unsent))
        return total

    def _row_bytes(self, shares: int) -> int:
        return min(_MOST_ROW_BYTES, (self._upkeep.max_size_bytes or 1 << 40) // (32 * shares))

    def _drop(self, slot: int, dropped: list[Unit], owed: dict[str, int]) -> None:
        expired, manifest = self._with(slot, dropped, owed), self._manifests[slot][1]
        paths = [
            part_path(self._trace.path, "spans", slot, part.number)
            for part in manifest.without(self._expired[slot]).final_parts()
            if part.table == "spans" and expired.covers(part.first_segment, part.last_segment)
        ]
        if (held := self._expired[slot].rows.get("spans", [])) or paths:
            from warpforge._store import remnants

            kept = [
                (each.start_ns, each.end_ns)
                for each in manifest.stretches
                if not expired.covers(each.first_segment, each.last_segment)
            ]
            kept += [] if manifest.complete else [(manifest.cut_ns, (1 << 63) - 1)]
            stretches = [(start, end) for start, end in expiry.joined(kept)]
            most_bytes = self._row_bytes(len(self._expired))
            expired.rows["spans"] = remnants.spans_reaching(paths, held, stretches, most_bytes)
        self._save(slot, expired)
        self._expired[slot] = expired

    def _save(self, slot: int | None, expired: Expired) -> None:
        """A busy disk can take seconds to sync, in which the ring would overflow."""
        self._check_trace()
        expiry.save(self._trace, slot, expired, durable=False)
        self._unsynced.add(slot)
        self._has_news = True

    def sync(self) -> None:
        """Put the records on the disk. It may be called on another thread."""
        while self._unsynced:
            path = expiry.path(self._trace, self._unsynced.pop())
            with contextlib.suppress(OSError), open(path, "rb") as file:
                os.fsync(file.fileno())

    def _retire(self, ended: dict[int, Expired]) -> None:
        """Rows are kept for all their devices, and for the latest of the processes."""
        from warpforge._store import remnants

        retired = Expired()
        retired.add(self._retired)
        rows = {
            table: list(self._retired.rows.get(table, [])) for table in ("processes", "devices")
        }
        for slot, expired in ended.items():
            expired.runs = [[slot, slot]]
            retired.add(expired)
            with contextlib.suppress(OSError, ValueError, WarpForgeError):
                for table, found in remnants.last_words(self._trace, slot).items():
                    rows[table] += found
        latest = reversed(rows["processes"])
        retired.rows = rows | {"processes": remnants.within(latest, self._row_bytes(4))[::-1]}
        self._save(None, retired)
        self._retired = retired

    def _sweep(self, survey: Survey) -> int:
        freed = 0
        for slot, files in list(survey.writers.items()):
            if slot not in self._retired:
                if slot not in self._expired:
                    self._expired[slot] = expiry.load(self._trace, slot)
                freed += self._sweep_writer(slot, files)
                continue
            del survey.writers[slot]
            self._expired.pop(slot, None)
            self._manifests.pop(slot, None)
            groups = (*files.parts.values(), *files.segments.values(), files.others)
            remove(gone := [file for group in groups for file in group], self._check_trace)
            freed += sum(file.size_bytes for file in gone)
            if files.folder and slot not in self._buried:
                self._check_trace()
                self._buried.add(slot)
                leave_tombstone(files.folder.path)
                forget(self._trace, slot)
        return freed

    def _sweep_writer(self, slot: int, files: WriterFiles) -> int:
        expired = self._expired[slot]
        if not expired.runs:
            return 0
        manifest, gone = self._manifest(slot, files), []
        if doubtful := [n for n in files.parts if n in expired and n < manifest.next_part]:
            kept = {each.number for each in manifest.without(expired).stretches}
            gone += [file for n in doubtful if n not in kept for file in files.parts.pop(n)]
        for number in [number for number in files.segments if number in expired]:
            gone += files.segments.pop(number)
        remove(gone, self._check_trace)
        return sum(file.size_bytes for file in gone)

    def _do_chores(self, survey: Survey) -> None:
        abandoned_ns = time.time_ns() - _ABANDONED_DRAFT_NS
        remove(
            [each for each in survey.drafts if each.changed_ns < abandoned_ns], self._check_trace
        )
        if not self._has_news:
            return
        for slot, (_, manifest) in self._manifests.items():
            # A projector does this for a writer that it still holds.
            if manifest.complete and manifest.expired != self._expired[slot].runs:
                with contextlib.ExitStack() as lease:
                    if self._lease(slot, lease) and (now := Manifest.load(self._trace.path, slot)):
                        now.without(self._expired[slot]).save(self._trace.path, slot, durable=False)
        if self._retired.runs or any(each.runs for each in self._expired.values()):
            from warpforge._store import remnants

            holes = {
                slot: manifest.without(self._expired[slot]).holes()
                for slot, (_, manifest) in self._manifests.items()
            }
            remnants.write(self._trace.path, remnants.contents(self._expired, self._retired, holes))
        self._has_news = False
