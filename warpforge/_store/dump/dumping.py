"""Makes a dump aside, and puts it in place only once it is whole."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from warpforge._errors import WarpForgeError
from warpforge._journal import claims, expiry
from warpforge._journal.layout import SCAFFOLD, TraceFolder, list_folder
from warpforge._store import remnants
from warpforge._store.dump.writer_copy import WriterCopy
from warpforge._store.projector import Progress, Projector, no_progress

_HINT = "pass --overwrite"


@dataclass(frozen=True)
class Covered:
    """Times are since the epoch."""

    first_ns: int
    last_ns: int
    processes: int
    running: int
    # If a ring had dropped some of what was asked for, the time from which nothing is missing.
    unbroken_ns: int | None


def check_room(source: TraceFolder, target: TraceFolder, *, overwrite: bool) -> None:
    inner, outer = os.path.realpath(target.path), os.path.realpath(source.path)
    if (inner + os.sep).startswith(outer + os.sep):
        raise WarpForgeError(f"{target.given} is in the trace that is dumped: name another folder")
    target.check_room(overwrite=overwrite, overwrite_hint=_HINT)


@contextlib.contextmanager
def _draft_of(target: TraceFolder) -> Iterator[str]:
    """A hidden folder on the same file system. It goes, and so do parents made only for it."""
    parent = target.path if os.path.isdir(target.path) else os.path.dirname(target.path)
    folder, made = os.path.join(parent, f"{SCAFFOLD}dump-{os.urandom(4).hex()}"), []
    while not os.path.lexists(parent):
        made.append(parent)
        parent = os.path.dirname(parent)
    try:
        os.makedirs(folder)
        yield folder
    except OSError as error:
        where = f"{error.filename}: " if error.filename and SCAFFOLD not in error.filename else ""
        why = f"{where}{error.strerror or error}"
        raise WarpForgeError(f"cannot dump to {target.given} ({why}); nothing was kept") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        for path in made:
            with contextlib.suppress(OSError):
                os.rmdir(path)


def _put_in_place(draft: TraceFolder, target: TraceFolder, *, overwrite: bool) -> None:
    target.check_room(overwrite=overwrite, overwrite_hint=_HINT)
    if not os.path.isdir(target.path):
        os.rename(draft.path, target.path)
        return
    if target.exists():
        target.clear()
    try:
        # The one plain file comes last, as it is what makes the folder a trace.
        for name in sorted(list_folder(draft.path), key=lambda n: os.path.isfile(draft.join(n))):
            if os.path.islink(target.join(name)):
                os.unlink(target.join(name))
            if os.path.isdir(target.join(name)):  # The user keeps something of their own in it.
                for inner in list_folder(draft.join(name)):
                    os.replace(draft.join(name, inner), target.join(name, inner))
            else:
                os.rename(draft.join(name), target.join(name))
    except BaseException:
        target.remove()
        raise


def _copy_claims(source: TraceFolder, draft: TraceFolder) -> None:
    """Clocks and devices. Not the ring's settings, which are among the agreed values too."""
    for key in list_folder(source.join("journal", "agreed")):
        is_wanted = key.startswith(("clock-", "device-"))
        is_plain = os.path.isfile(source.join("journal", "agreed", key))
        if is_wanted and is_plain and (value := claims.agreed_value(source, key)) is not None:
            claims.propose_value(draft, key, value)
    for name in list_folder(source.join("journal", "devices")):
        if re.fullmatch(r"[0-9]{5,7}", name):
            os.mkdir(draft.join("journal", "devices", name))
    for slot in range(max(source.slots()) + 1):
        os.mkdir(draft.writer(slot))
    if (retired := expiry.retired(source)).runs:
        expiry.save(draft, None, expiry.Expired(retired.runs, rows=retired.rows))


def _newest(source: TraceFolder, spool: TraceFolder) -> list[WriterCopy]:
    """All writers' first, so that they end at nearly the same moment."""
    copies = [WriterCopy(source, spool, slot) for slot in source.slots()]
    for copy in copies:
        copy.take_newest()
    if any(copy.is_import for copy in copies):
        raise WarpForgeError(
            f"{source.given} was imported, so it has no last seconds to dump: --start and --end "
            "of `summary`, `report` and `export` choose a part of it"
        )
    if not (copies := [copy for copy in copies if not copy.is_empty]):
        raise WarpForgeError(f"{source.given} has no journal to dump, or nothing in it yet")
    return copies


def dump(
    source: TraceFolder,
    target: TraceFolder,
    last_s: float,
    *,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Covered:
    """The `last_s` up to the latest sign of life of any of the trace's processes."""
    source.check()
    check_room(source, target, overwrite=overwrite)
    with _draft_of(target) as folder:
        spool, draft = (TraceFolder(os.path.join(folder, name)) for name in ("spool", "trace"))
        copies = _newest(source, spool)
        latest = max(copies, key=lambda copy: copy.last_ns)
        last_ns = latest.last_ns
        since_ns, done = last_ns - round(last_s * 1e9), 0
        total = sum(len(source.segments(copy.slot)) for copy in copies)

        def tick() -> None:
            nonlocal done
            done += 1
            progress(done, max(done, total))

        recent: list[WriterCopy] = []
        for copy in copies:
            # A live one that was read earlier than the latest still gets all of its seconds.
            early_ns = min(latest.read_at_ns - copy.read_at_ns, last_ns - copy.last_ns)
            own_since_ns = since_ns - max(early_ns, 0) * copy.is_running
            copy.cut(own_since_ns, tick)
            recent += [copy] * (copy.last_ns >= own_since_ns)
        first_ns = max(min(copy.first_ns for copy in recent), since_ns)
        draft.create(overwrite=False, overwrite_hint=_HINT)
        _copy_claims(source, draft)
        remark = f"this is a dump of the last {(last_ns - first_ns) / 1e9:.3f} s of {source.given}"
        for copy in copies:
            copy.write(draft, remark if copy is latest else None)
        with Projector(draft) as projector:
            projector.step(tail=True, progress=progress)
        records, manifests = remnants.of_writers(draft)
        holes = {slot: manifest.holes() for slot, manifest in manifests.items()}
        remnants.write(draft.path, remnants.contents(records, expiry.retired(draft), holes))
        _put_in_place(draft, target, overwrite=overwrite)
    running = sum(copy.is_running for copy in copies)
    unbroken_ns = max((copy.unbroken_ns for copy in recent if copy.is_short), default=None)
    return Covered(first_ns, last_ns, len(copies), running, unbroken_ns)
