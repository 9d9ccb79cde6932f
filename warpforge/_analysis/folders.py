"""From the paths and patterns that were given to the folders of traces and campaigns."""

import glob
import os
from collections.abc import Iterable, Iterator

from warpforge._analysis.ledger import is_campaign
from warpforge._errors import WarpForgeError
from warpforge._journal.layout import list_folder
from warpforge._store.bucket import is_url

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
# What is left of a trace or a campaign that has lost the file that marks it.
_REMAINS = {"journal", "manifest", "kernels", "processes", "vendor", "runs", "warpforge.json"}


def path_text(name: str, path: object) -> str:
    try:
        encoded = os.fsencode(path) if isinstance(path, str | os.PathLike) else b""
    except (TypeError, ValueError):
        encoded = b""
    if not encoded or b"\0" in encoded:
        raise WarpForgeError(f"{name} is {path!r}: give a path")
    return os.fsdecode(encoded)


def _holds_results(path: str) -> bool:
    return is_campaign(path) or os.path.isfile(os.path.join(path, "warpforge.json"))


def _may_be_a_run(path: str) -> bool:
    try:
        names = os.listdir(path)
    except OSError:
        return True
    return not names or not _REMAINS.isdisjoint(names)


def _inside(folder: str, notes: list[str]) -> list[str]:
    """Its traces. No run is passed over, as the one that is damaged may be the one that failed."""
    try:
        paths = [os.path.join(folder, name) for name in list_folder(folder)]
    except OSError as error:
        raise WarpForgeError(f"cannot read {folder}: {error.strerror}") from None
    found = list(filter(_holds_results, paths))
    for path in paths if found else ():
        if path in found or os.path.isfile(path) or os.path.basename(path).startswith("."):
            continue
        if _may_be_a_run(path):
            raise WarpForgeError(
                f"{path} is among traces, but is damaged, empty or unreadable: "
                f"make that run again, or move it out of {folder}"
            )
        notes.append(f"{path} is not a trace, and was skipped")
    return found


def _expand(path: str, notes: list[str]) -> Iterator[str]:
    if is_url(path):
        from warpforge._store.mirror import traces_under

        yield from traces_under(path) or [path]
        return
    if os.path.isfile(path):
        raise WarpForgeError(
            f"{path} is a file, not a trace's folder: a profiler's file needs `warpforge import` "
            "first, and a campaign's file `warpforge campaign`"
        )
    if os.path.lexists(path):
        yield from [path] if _holds_results(path) else _inside(path, notes) or [path]
    elif matches := sorted(match for match in glob.glob(path) if not os.path.isfile(match)):
        for match in matches:
            yield from _expand(match, notes)
    else:
        yield path


def expand(paths: Paths, notes: list[str]) -> list[str]:
    """A pattern, or a folder of traces, stands for its traces."""
    try:
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    except TypeError:
        raise WarpForgeError(f"{paths!r} is not a folder's path, or a list of them") from None
    return [folder for path in given for folder in _expand(path_text("a folder", path), notes)]
