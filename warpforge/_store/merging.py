"""Joins traces into a new one: their journals are copied, and the tables made from those."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from warpforge._errors import WarpForgeError
from warpforge._journal import claims, expiry, reader
from warpforge._journal.layout import SCAFFOLD, TraceFolder, list_folder
from warpforge._journal.transplanting import RUN_FACT, Devices, Transplant
from warpforge._store import remnants
from warpforge._store.merge_plan import Plan, Source, Writer, make_plan
from warpforge._store.projector import Progress, Projector, no_progress

_HINT = "pass --overwrite"
_COUNTER_BITS = 38
_SPAN_IDS = ("span_id", "parent_id", "forward_span_id")


def _renumbered(row: expiry.Row, slot: int) -> expiry.Row:
    ids = {n: row[n] % (1 << _COUNTER_BITS) for n in _SPAN_IDS if type(row.get(n)) is int}
    return row | {n: slot << _COUNTER_BITS | each for n, each in ids.items()} | {"process_id": slot}


class _Merger:
    def __init__(self, plan: Plan, trace: TraceFolder) -> None:
        self._plan, self._trace, self._devices = plan, trace, Devices()
        self._records: dict[int, expiry.Expired] = {}
        self.live: list[str] = []
        for source in plan.sources:  # In order, so that the first trace's keys mostly stay.
            for key in sorted(source.uuids):
                self._key(source, key)

    def _key(self, source: Source, old: int) -> int:
        return self._devices.key(source.uuids.get(old) or (source, old))

    def _copy_writer(self, writer: Writer, slot: int, tick: Callable[[], None]) -> None:
        source, old = writer.source, writer.source.trace.pinned(writer.slot)
        os.mkdir(self._trace.writer(slot))
        key_of = functools.partial(self._key, source)
        transplant = Transplant(self._trace, slot, self._devices, key_of, source.first_writer_id)
        if is_alive := source.trace.is_alive(writer.slot):
            self.live.append(source.trace.given)
        held = None
        for segment in reader.read_from(old, writer.slot, 0, alive=is_alive):
            if held:
                transplant.write(held, is_cut_off=False)
            held = segment
            tick()
        if held is None:
            raise WarpForgeError(f"{old.given} changed while it was read: merge it again")
        transplant.write(held, is_cut_off=is_alive)
        if (expired := expiry.load(old, writer.slot)).runs:
            expired.rows = {t: [_renumbered(r, slot) for r in rs] for t, rs in expired.rows.items()}
            expiry.save(self._trace, slot, expired)
            self._records[slot] = expired

    def _carry_retired(self) -> expiry.Expired:
        """Of these writers a ring has left only a slot, and perhaps a few rows."""
        total, slot = expiry.Expired(rows={"processes": [], "devices": []}), len(self._plan.writers)
        met = {writer.writer_id for writer in self._plan.writers}
        for source in self._plan.sources:
            old = [n for first, last in source.retired.runs for n in range(first, last + 1)]
            slots = {number: slot + at for at, number in enumerate(old)}
            for new in slots.values():
                Path(self._trace.writer(new)).touch()
            source.retired.runs = expiry.joined([new, new] for new in slots.values())
            total.add(source.retired)
            slot += len(slots)
            for row in source.retired.rows.get("processes", []):
                number, writer_id = row.get("process_id"), str(row.get("writer_id"))
                if type(number) is int and number in slots and writer_id not in met:
                    met.add(writer_id)
                    run = row.get(RUN_FACT) or source.first_writer_id
                    total.rows["processes"] += [row | {"process_id": slots[number], RUN_FACT: run}]
            for row in source.retired.rows.get("devices", []):
                if type(row.get("device")) is int:
                    key = self._key(source, row["device"])
                    if key not in self._devices.owners and self._devices.is_first(key, slot):
                        total.rows["devices"].append(row | {"device": key})
        if total.runs:
            expiry.save(self._trace, None, total)
        return total

    def _carry_agreements(self) -> None:
        """Clocks stand in for damaged ones, and devices are looked up to add their ceilings."""
        for source in self._plan.sources:
            for name in list_folder(source.trace.join("journal", "agreed")):
                kind, _, rest = name.partition("-")
                number, dash, what = rest.partition("-")
                is_file = os.path.isfile(source.trace.join("journal", "agreed", name))
                if not is_file or (value := claims.agreed_value(source.trace, name)) is None:
                    continue
                if kind == "device" and value in source.uuids:
                    value = self._key(source, value)
                elif kind in ("ceiling", "ceilings") and number.isascii() and number.isdigit():
                    name = f"{kind}-{self._key(source, int(number))}{dash}{what}"
                elif kind != "clock":
                    continue
                claims.propose_value(self._trace, name, value)

    def run(self, progress: Progress) -> None:
        writers, done = self._plan.writers, 0
        total = 2 * sum(last - first + 1 for writer in writers for first, last in writer.segments)

        def tick() -> None:
            nonlocal done
            done += 1
            progress(done, max(done, total))

        for slot, writer in enumerate(writers):
            self._copy_writer(writer, slot, tick)
        retired = self._carry_retired()
        self._carry_agreements()
        with Projector(self._trace) as projector:
            projector.prepare()
            for slot in range(len(writers)):
                projector.lease(slot)
                projector.advance(slot, tail=False, tick=tick)
        remnants.write(self._trace.path, remnants.contents(self._records, retired))


def _move_in(draft: TraceFolder, output: TraceFolder) -> None:
    """The marker goes last. A table's folder may be there, if the user keeps something in it."""
    for name in sorted(list_folder(draft.path), key=lambda name: os.path.isfile(draft.join(name))):
        if os.path.isdir(output.join(name)) and not os.path.islink(output.join(name)):
            for entry in list_folder(draft.join(name)):
                os.replace(draft.join(name, entry), output.join(name, entry))
        else:
            os.rename(draft.join(name), output.join(name))


@contextlib.contextmanager
def _drafted(output: TraceFolder, *, overwrite: bool) -> Iterator[TraceFolder]:
    """An empty trace that becomes `output` if all goes well. Until then an old one stays."""
    existed = os.path.isdir(output.path)
    os.makedirs(output.path, exist_ok=True)
    draft = TraceFolder(tempfile.mkdtemp(prefix=f"{SCAFFOLD}merge-", dir=output.path))
    try:
        draft.create(overwrite=False, overwrite_hint=_HINT)
        yield draft
        output.check_room(overwrite=overwrite, overwrite_hint=_HINT)
        if output.exists():
            output.clear()
        try:
            _move_in(draft, output)
        except BaseException:
            output.remove()
            raise
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)
        if not existed:
            with contextlib.suppress(OSError):
                os.rmdir(output.path)


def check_output(output: TraceFolder, inputs: Sequence[str], *, overwrite: bool) -> None:
    for given in inputs:
        if Path(os.path.realpath(output.path)).is_relative_to(os.path.realpath(given)):
            raise WarpForgeError(
                f"{output.given} would change {given}, which is being merged: name another folder"
            )
    output.check_room(overwrite=overwrite, overwrite_hint=_HINT)


def merge(
    traces: Sequence[TraceFolder],
    choose_output: Callable[[], TraceFolder],
    *,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> tuple[Plan, list[str]]:
    """Also returns the traces that were still being recorded."""
    try:
        plan, output = make_plan(traces), choose_output()
        check_output(output, [trace.path for trace in traces], overwrite=overwrite)
        with _drafted(output, overwrite=overwrite) as draft:
            merger = _Merger(plan, draft)
            merger.run(progress)
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise WarpForgeError(f"cannot merge: {error.strerror or error}{where}") from error
    return plan, list(dict.fromkeys(merger.live))
