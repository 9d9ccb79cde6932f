"""Reads a trace in a bucket, through a temporary folder that gets only what is needed."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from warpforge import _threads
from warpforge._errors import WarpForgeError
from warpforge._journal import expiry
from warpforge._journal.layout import MOST_WRITERS, REPLACEMENT, TraceFolder
from warpforge._schema.tables import PROJECTION, TABLES
from warpforge._store import parts, remnants, upload_manifest
from warpforge._store.bucket import Bucket, is_url
from warpforge._store.manifest import Manifest, manifest_path
from warpforge._store.projector import THREADS, Progress, no_progress
from warpforge._store.snapshot import Files
from warpforge._store.upload_claim import CLAIMS
from warpforge._store.writer_projector import WriterProjector

_MARKER = "warpforge.json"
# Anyone may have named the objects, so only such names become paths.
_SEGMENT = re.compile(rf"({REPLACEMENT}/)?([0-9]{{8}})\.wf[jz]")
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,200}", re.ASCII)


class _Copy(TraceFolder):
    """A writer of which more is still to be uploaded counts as alive."""

    def __init__(self, root: str, url: str) -> None:
        super().__init__(root)
        self.given, self.unfinished = url, set[int]()

    def is_alive(self, slot: int) -> bool:
        return slot in self.unfinished


def _in_parallel(
    job: Callable[[Any], Any], items: Iterable[Any], progress: Progress = no_progress
) -> list[Any]:
    pool, results, items = _threads.pool("fetch", 8), list[Any](), list(items)
    try:
        for result in (pool.map if len(items) > 1 else map)(job, items):
            results.append(result)
            progress(len(results), len(items))
        return results
    finally:
        pool.shutdown(cancel_futures=True)


class Mirror:
    """`root` is an empty folder, which outlasts this."""

    def __init__(self, url: str, root: str) -> None:
        self._bucket = bucket = Bucket(url)
        self.folder = _Copy(root, bucket.url)
        if not self._get(_MARKER):
            bucket.require_bucket()
            if below := traces_under(url):
                raise WarpForgeError(
                    f"{bucket.url} holds many runs: name one, such as {below[0]}. "
                    "`warpforge query` reads them all"
                )
            what = "is not a trace" if bucket.names() else "does not exist"
            raise WarpForgeError(f"{bucket.url} {what}: give a URL that a trace was uploaded to")
        self.folder.check()
        self.owners = bucket.names(CLAIMS)  # None, if another tool has copied a folder here.
        self.rows: dict[str, int] = {}  # Of each part, by its path.
        self._waiting: defaultdict[str, set[str]] = defaultdict(set)  # Paths, by their folder.
        self._fetching = threading.Lock()

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self.folder.path).replace(os.sep, "/")

    def _get(self, name: str) -> bytes | None:
        path = Path(self.folder.path, name)
        if (content := self._bucket.read(name)) is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return content

    def _get_checked(self, path: str, sha256: str) -> bool:
        content = self._get(self._name(path))
        return content is not None and parts.digest(content) == sha256

    def _get_each(self, names: Iterable[str], progress: Progress = no_progress) -> None:
        _in_parallel(lambda name: bool(self._get(name)), names, progress)  # Not kept in memory.

    def _slots(self) -> list[int]:
        self._get(f"journal/{expiry.FILE}")
        names = self._bucket.names("manifest") + self._bucket.names("journal")
        matches = (re.fullmatch(r"([0-9]{5})(\.json)?", name) for name in names)
        slots, retired = {int(match[1]) for match in matches if match}, expiry.retired(self.folder)
        return sorted(slot for slot in slots if slot < MOST_WRITERS and slot not in retired)

    def _manifest(self, slot: int) -> Manifest:
        """An empty one where this version cannot use the bucket's."""
        root = self.folder.path
        if content := self._get(self._name(path := manifest_path(root, slot))):
            Path(path).write_bytes(content := upload_manifest.whole(self._bucket, slot, content))
        manifest = Manifest.load(root, slot)
        if self.owners and content and manifest and not json.loads(content).get("complete"):
            self.folder.unfinished.add(slot)
        else:
            self.folder.unfinished.discard(slot)
        if manifest is None or manifest.projection != PROJECTION:
            return Manifest()
        if manifest.expired or not self.owners:
            self._get(f"journal/{slot:05d}/{expiry.FILE}")
        return manifest.without(expiry.load(self.folder, slot))

    def _segment_names(self, slot: int, first: int = 0) -> list[str]:
        """Of a writer that is unfinished, up to the first that has yet to arrive."""
        folder, found = f"journal/{slot:05d}", defaultdict[int, list[str]](list)
        listed = self._bucket.sizes(folder)
        matches = [match for match in map(_SEGMENT.fullmatch, listed) if match]
        inside = f"{REPLACEMENT}/" if any(match[1] for match in matches) else ""
        os.makedirs(self.folder.join(folder, inside), exist_ok=True)
        if inside + expiry.FILE in listed:
            self._get(f"{folder}/{inside}{expiry.FILE}")
        expired = expiry.load(self.folder, slot)
        for match in matches:
            if (match[1] or "") == inside and first <= int(match[2]) not in expired:
                found[int(match[2])].append(f"{folder}/{match[0]}")
        settled = (Manifest.load(self.folder.path, slot) or Manifest()).next_segment
        names: list[str] = []
        for number in sorted(found):
            if self.folder.is_alive(slot) and expired.unexplained(max(first, settled), number - 1):
                break
            names, first = names + found[number], number + 1
        return names

    def _path(self, slot: int, part: parts.Part) -> str:
        return parts.part_path(self.folder.path, part.table, slot, part.number)

    def _pin(self, slot: int) -> tuple[Manifest, bool]:
        """The manifest, and whether its parts are all of the writer.

        The tail is fetched now, as the next round of its upload will replace it.
        """
        for wait_s in (0, 0.2, 0.5):
            time.sleep(wait_s)
            manifest = self._manifest(slot)
            if manifest.complete:
                return manifest, True
            tail = [part for part in manifest.parts if part.number >= manifest.next_part]
            has_tail = any(part.first_segment == manifest.next_segment for part in tail)
            is_step = (
                manifest.next_segment and not manifest.checkpoint_sha256
            )  # Of a ring's upload.
            if self.owners and (has_tail or is_step):
                if all(self._get_checked(self._path(slot, part), part.sha256) for part in tail):
                    return manifest, True
            elif not manifest.checkpoint_sha256 or self._get_checkpoint(slot, manifest):
                return manifest, False
        self._get_checkpoint(slot, manifest)
        return manifest, False

    def _get_checkpoint(self, slot: int, manifest: Manifest) -> bool:
        path = manifest.checkpoint_path(self.folder.path, slot)
        return self._get_checked(path, manifest.checkpoint_sha256)

    def _project(self, slot: int, manifest: Manifest, root: str) -> tuple[Manifest, int]:
        """From the segments after the final parts. Gives also the first part that is in `root`."""
        with _threads.pool("parts", THREADS) as pool:
            parts.ensure_tables(root)
            first = WriterProjector(self.folder, slot, manifest, root, pool).manifest.next_segment
            self._get_each(self._segment_names(slot, first))
            if not self.folder.segments(slot):
                if not self.folder.is_alive(slot) and not manifest.next_part:
                    raise WarpForgeError(
                        f"{self.folder.given} has neither tables that this WarpForge can use nor "
                        f"segments for process {slot}: `warpforge upload` the trace again"
                    )
                return dataclasses.replace(manifest, parts=manifest.final_parts()), 1 << 62
            writer = WriterProjector(self.folder, slot, manifest, root, pool)
            writer.advance(tail=True)
            return writer.manifest, writer.first_part

    def files(self, progress: Progress = no_progress) -> Files:
        """As `snapshot` gives them, but a file is there only after `fetch`."""
        files: Files = {table: {} for table in TABLES}
        holes: dict[int, list[tuple[int, int]]] = {}
        slots, made = self._slots(), self.folder.join("made")
        for done, (manifest, is_whole) in enumerate(_in_parallel(self._pin, slots)):
            slot, first_made = slots[done], 1 << 62
            holes[slot] = manifest.holes()
            if not is_whole:
                progress(done, len(slots))
                manifest, first_made = self._project(slot, manifest, made)
            for part in manifest.parts:
                path = self._path(slot, part)
                if part.number >= first_made:
                    path = parts.part_path(made, part.table, slot, part.number)
                elif part.number < manifest.next_part:
                    self._waiting[os.path.dirname(path)].add(path)
                files[part.table][path], self.rows[path] = part.sha256, part.rows
        records = {slot: expiry.load(self.folder, slot) for slot in slots}
        contents = remnants.contents(records, expiry.retired(self.folder), holes)
        remnants.write(made, contents)
        for table, content in contents.items():
            files[table][os.path.join(made, table, parts.EXPIRED_PART)] = parts.digest(content)
        return files

    def fetch(self, path: str) -> None:
        """With the rest of its table, which is sure to be wanted. The caller checks its hash."""
        with self._fetching:
            waiting = self._waiting.get(os.path.dirname(path), set())
            self._get_each(map(self._name, waiting))
            waiting.clear()

    def passing(self, path: str) -> bytes | None:
        """A part that has not been fetched, without keeping it. None for any other."""
        is_waiting = path in self._waiting.get(os.path.dirname(path), ())
        return (self._bucket.read(self._name(path)) or b"") if is_waiting else None

    def fetch_all(self, progress: Progress, *, tables: bool) -> None:
        """Makes the folder a trace like any other."""
        slots = self._slots()
        manifests = _in_parallel(self._manifest, slots)
        segments = _in_parallel(self._segment_names, slots)
        keys = filter(_PLAIN_NAME.fullmatch, self._bucket.sizes("journal/agreed"))
        names = [f"journal/agreed/{key}" for key in keys]
        names += [name for each in segments for name in each]
        for slot, manifest, found in zip(slots, manifests, segments, strict=True):
            if not found and self.folder.is_alive(slot):  # None of its segments is sealed yet.
                os.unlink(manifest_path(self.folder.path, slot))
            elif tables and manifest.checkpoint_sha256:
                self._get_checkpoint(slot, manifest)
        if not tables:  # For `export --only-slow`. With tables, the copy would pass for a ring.
            names += ["journal/upkeep.json"]
        else:
            names += ["manifest/empty.json"]
            names += self._part_names(
                {slot for slot, each in zip(slots, segments, strict=True) if not each}
            )
        self._get_each(names, progress)

    def _part_names(self, without_segments: set[int]) -> list[str]:
        """Also those that no manifest lists, for `verify` to find."""
        skipped = ("expired-", *(f"{s:05d}-" for s in without_segments & self.folder.unfinished))
        return [
            f"{table}/{name}"
            for table, names in zip(TABLES, _in_parallel(self._bucket.sizes, TABLES), strict=True)
            for name in names
            if _PLAIN_NAME.fullmatch(name) and name.endswith(".parquet")
            if not name.startswith(skipped)
        ]


@contextlib.contextmanager
def _keeping_bookmarks(mirror: Mirror) -> Iterator[None]:
    """An OTLP export notes in the trace how far it has got, and this copy of it will go."""
    key = hashlib.sha256(json.dumps([mirror.folder.given, mirror.owners]).encode()).hexdigest()
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    kept, exports = os.path.join(home, "warpforge", "exports", key[:16]), mirror.folder.exports
    with contextlib.suppress(OSError):
        shutil.copytree(kept, exports)
    try:
        yield
    finally:
        shutil.rmtree(kept, ignore_errors=True)
        with contextlib.suppress(OSError):
            if os.listdir(exports):
                shutil.copytree(exports, kept)


@contextlib.contextmanager
def downloaded(
    trace: str, progress: Progress = no_progress, *, tables: bool = True
) -> Iterator[TraceFolder]:
    """A folder with the trace's journal: a temporary one for a URL, and else the one given."""
    if not is_url(trace):
        yield TraceFolder(trace)
        return
    with tempfile.TemporaryDirectory(prefix="warpforge-") as root:
        mirror = Mirror(trace, root)
        mirror.fetch_all(progress, tables=tables)
        with contextlib.nullcontext() if tables else _keeping_bookmarks(mirror):
            yield mirror.folder


def traces_under(url: str) -> list[str]:
    """The URL if it is a trace's, and else those of the traces directly below it."""
    bucket = Bucket(url)
    if _MARKER in (names := bucket.names()):
        return [bucket.url]
    markers = _in_parallel(bucket.read, [f"{name}/{_MARKER}" for name in names])
    return [f"{bucket.url}/{name}" for name, found in zip(names, markers, strict=True) if found]
