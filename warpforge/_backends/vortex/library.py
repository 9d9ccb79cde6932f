"""Finds the user's libvortex, and tells which version it is before anything in it is called."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from warpforge._backends.vortex.connection import Connection, WorkerError
from warpforge._backends.vortex.errors import Status, VortexError

VARIABLE = "WARPFORGE_VORTEX"
_FILE = "libvortex.so"
_SUPPORTED = "use a build of Vortex from 2.2 to commit 31e4765d"
# Some trees on the way to 3.0 have its signatures, and only the later of these functions.
_NEWER = {
    "vx_device_open": "Vortex 3.x",
    "vx_start_g": "Vortex 3.x",
    "vx_copy_dev_to_dev": "newer than commit 31e4765d, and may be Vortex 3.x",
}
# 2.1 has the same functions with another memory map. Choosing a driver by name came after it.
_SINCE_2_2 = b"VORTEX_DRIVER"
# Nothing states the version. A library knows the later counters if its dump can print this one.
_SINCE_2_3 = b"coalescer misses"
# The first would override the counters that we choose. The others would record the worker.
_WITHHELD = (
    "VORTEX_PROFILING",
    "WARPFORGE_TRACE",
    "CUDA_INJECTION64_PATH",
    "NVTX_INJECTION64_PATH",
    "ROCP_TOOL_LIBRARIES",
)


@dataclass(frozen=True)
class Library:
    path: str  # Absolute, or a bare name for the loader to find.
    driver: str

    @property
    def driver_file(self) -> str:
        return f"libvortex-{self.driver}.so"

    def environment(self) -> dict[str, str]:
        variables = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
        folders = [os.path.dirname(self.path), *_loader_folders()]
        preloaded = variables.pop("LD_PRELOAD", "").replace(":", " ").split()
        names = ((path, os.path.basename(path)) for path in preloaded)
        if kept := [path for path, name in names if not ("rocprof" in name or "warpforge" in name)]:
            variables["LD_PRELOAD"] = ":".join(kept)
        path = ":".join(filter(None, folders))
        return variables | {"LD_LIBRARY_PATH": path, "VORTEX_DRIVER": self.driver}


def _loader_folders() -> list[str]:
    """Absolute, as the worker has another working directory."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return [each if each.startswith("$") else os.path.abspath(each) for each in folders if each]


def stamps(paths: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """What changes when a file is built again. One that is gone has an empty stamp."""
    found: dict[str, tuple[int, ...]] = {}
    for path in paths:
        try:
            facts = os.stat(path)
            found[path] = facts.st_ino, facts.st_size, facts.st_mtime_ns
        except OSError:
            found[path] = ()
    return found


def is_wanted() -> bool:
    """Whether there is any sign that this user works with Vortex."""
    named = os.environ.get(VARIABLE) or os.environ.get("VORTEX_DRIVER")
    return bool(named) or find().path != _FILE


def find() -> Library:
    driver = os.environ.get("VORTEX_DRIVER") or "simx"
    if not (named := os.environ.get(VARIABLE)):
        paths = (os.path.join(folder, _FILE) for folder in _loader_folders())
        return Library(next(filter(os.path.isfile, paths), _FILE), driver)
    path = os.path.abspath(os.path.expanduser(named))
    # Vortex's build folder has it in runtime/, and an installation in lib/ or runtime/lib/.
    inside = (os.path.join(path, folder, _FILE) for folder in ("", "runtime", "lib", "runtime/lib"))
    found = next(filter(os.path.isfile, (path, *inside)), None)
    if found is None:
        what = f"has no {_FILE}" if os.path.isdir(path) else "does not exist"
        why = f"{VARIABLE} is {named!r}, which {what}: set it to {_FILE} or its folder"
        raise VortexError(why, Status.NO_DEVICE)
    if {":", ";"} & set(os.path.dirname(found)):
        why = f"{VARIABLE} is {named!r}: the loader cannot search a folder with `:` or `;` in it"
        raise VortexError(why, Status.NO_DEVICE)
    return Library(found, driver)


def load(library: Library, connection: Connection) -> tuple[str, str]:
    """Has the worker load it. Gives its path, and "2.2" or "2.3" for what came after that."""
    try:
        path, lacking, newer = connection.ask("load", library.path, list(_NEWER))
        content = Path(path).read_bytes()
    except (WorkerError, OSError) as error:
        remedy = f"set {VARIABLE} to the {_FILE} of a build of Vortex, or to its folder"
        raise VortexError(f"cannot load {_FILE} ({error}): {remedy}", Status.NO_DEVICE) from None
    if newer:
        what = f"is {_NEWER[newer[0]]} (it exports {newer[0]}), whose calls take other arguments"
    elif "vx_dev_open" in lacking:
        what = "is not a Vortex runtime that WarpForge knows (it has no vx_dev_open)"
    elif lacking:
        what = f"is older than Vortex 2.2, or unknown (it has no {lacking[0]})"
    elif _SINCE_2_2 not in content:
        what = "is older than Vortex 2.2 (it does not choose a driver by VORTEX_DRIVER)"
    else:
        return path, "2.3" if _SINCE_2_3 in content else "2.2"
    raise VortexError(f"{path} {what}: {_SUPPORTED}", Status.NOT_SUPPORTED)
