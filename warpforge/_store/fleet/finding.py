"""Finds the traces at any depth of a folder or a bucket."""

import os
from collections import deque

from warpforge import _threads
from warpforge._errors import WarpForgeError
from warpforge._schema.tables import TABLES
from warpforge._store.bucket import Bucket, is_url

_MARKER = "warpforge.json"
_OWN_FOLDERS = {"journal", "manifest", "upload", "vendor", *TABLES}
ITSELF = "."
BUCKET_WORKERS = 16  # They mostly wait for the server.


def is_one_trace(location: str) -> bool:
    """Or else nothing that could hold traces, which opening it as one will say."""
    if is_url(location):
        return Bucket(location).read(_MARKER) is not None
    return _is_trace(location) or not os.path.isdir(location)


def find_runs(location: str) -> dict[str, str]:
    """Where each run is, by its name, in order. A trace is its own only run, named ITSELF."""
    if is_one_trace(location):
        return {ITSELF: location}
    found = _in_bucket(location) if is_url(location) else _in_folder(location)
    if not found:
        raise WarpForgeError(
            f"{location} is not a trace: give a folder made by `warpforge run -o`, "
            f"which holds {_MARKER}, or one with such folders in it"
        )
    return dict(sorted(found.items()))


def as_text(name: str) -> str:
    """Bytes that are not UTF-8 become escapes. Backslashes double, so that no two names meet."""
    return os.fsencode(name).replace(b"\\", b"\\\\").decode(errors="backslashreplace")


def _in_bucket(url: str) -> dict[str, str]:
    """Level by level, with one listing for each folder, and none of a trace's parts."""
    from pyarrow.fs import FileSelector

    bucket = Bucket(url)
    bucket.require_bucket()

    def entries(folder: str) -> dict[str, bool]:
        with bucket.explaining():
            listed = bucket.filesystem.get_file_info(FileSelector(bucket.key(folder), True))
        return {info.base_name: info.is_file for info in listed}

    found, level = {}, [""]
    with _threads.pool("runs", BUCKET_WORKERS) as pool:
        while level:
            listings, level = zip(level, pool.map(entries, level), strict=True), []
            for folder, names in listings:
                if is_trace := _MARKER in names or {"journal", "manifest"} <= names.keys():
                    found[folder or ITSELF] = f"{bucket.url}/{folder}"
                level += [
                    f"{folder}/{name}" if folder else name
                    for name, is_file in names.items()
                    if name and not is_file and not _is_skipped(name, in_trace=is_trace)
                ]
    return found


def _is_trace(path: str) -> bool:
    """One that has lost its marker counts, so that opening it can say what is wrong."""
    if os.path.lexists(os.path.join(path, _MARKER)):
        return True
    signs = (("journal", "agreed"), ("manifest", "empty.json"))
    return any(os.path.exists(os.path.join(path, *sign)) for sign in signs)


def _is_skipped(name: str, *, in_trace: bool) -> bool:
    """Hidden folders hold drafts of ours, and a file system's snapshots of the same runs."""
    is_ours = name in _OWN_FOLDERS or name.startswith("before-rebuild-")
    return name.startswith(".") or (in_trace and is_ours)


def _in_folder(root: str) -> dict[str, str]:
    """Links are followed last, and each folder is entered once, so a run has one name: its own."""
    found, entered = {}, set[tuple[int, int]]()
    above = os.path.join(os.path.realpath(root), "")
    folders, links = deque([""]), deque[str]()
    while folders or links:
        name = (folders or links).popleft()
        path = os.path.join(root, name)
        try:
            status = os.stat(path)
            if (status.st_dev, status.st_ino) in entered:
                continue
            entered.add((status.st_dev, status.st_ino))
            with os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except FileNotFoundError:
            continue
        except OSError as error:
            if not name:
                raise WarpForgeError(f"cannot read {root}: {error.strerror}") from error
            if os.path.basename(name) != "lost+found":
                found[as_text(name)] = path  # It may hold runs, and opening it gives the error.
            continue
        if is_trace := _is_trace(path):
            found[as_text(name)] = path
        for entry in entries:
            if _is_skipped(entry.name, in_trace=is_trace):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(os.path.join(name, entry.name))
            elif entry.is_symlink() and os.path.isdir(entry.path):
                leads_up = above.startswith(os.path.join(os.path.realpath(entry.path), ""))
                if not leads_up and not is_trace:  # A stranger's trace must not lead elsewhere.
                    links.append(os.path.join(name, entry.name))
    return found
