"""Finds the traces at any depth of a folder or a bucket."""

import os
from collections import deque

from warpforge._errors import WarpForgeError
from warpforge._schema.tables import TABLES
from warpforge._store.bucket import Bucket, is_url

_MARKER = "warpforge.json"
_OWN_FOLDERS = {"journal", "manifest", "vendor", *TABLES}
ITSELF = "."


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
    from warpforge._store.mirror import traces_under

    bucket = Bucket(url)
    bucket.require_bucket()
    return {each.removeprefix(f"{bucket.url}/"): each for each in traces_under(url)}


def _is_trace(path: str) -> bool:
    """One that has lost its marker counts, so that opening it can say what is wrong."""
    if os.path.lexists(os.path.join(path, _MARKER)):
        return True
    signs = (("journal", "agreed"), ("manifest", "empty.json"))
    return any(os.path.exists(os.path.join(path, *sign)) for sign in signs)


def _is_ours(name: str) -> bool:
    return name in _OWN_FOLDERS or name.startswith("before-rebuild-")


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
            # Hidden folders hold drafts of ours, and a file system's snapshots of the same runs.
            if entry.name.startswith(".") or (is_trace and _is_ours(entry.name)):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(os.path.join(name, entry.name))
            elif entry.is_symlink() and os.path.isdir(entry.path):
                leads_up = above.startswith(os.path.join(os.path.realpath(entry.path), ""))
                if not leads_up and not is_trace:  # A stranger's trace must not lead elsewhere.
                    links.append(os.path.join(name, entry.name))
    return found
