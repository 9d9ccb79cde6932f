"""A TEST DOUBLE of libvortex and SimX, which really runs RISC-V kernels. See the `.h` files."""

import shutil
from pathlib import Path
from typing import NamedTuple

from tests.driving import execute, need

HERE = Path(__file__).parent
_SETTINGS = {"cores", "warps", "threads", "xlen", "shared_bytes", "memory_bytes", "isa_flags"}
_SETTINGS |= {"distinct_shared_bytes", "version", "seed", "fail", "hang", "abort"}
_OTHER_VERSIONS = {"3": "VERSION_3", "2.1": "VERSION_2_1"}


def build(folder):
    need(shutil.which("g++"), "g++")

    def library(name, *arguments):
        result = execute("g++", "-shared", "-fPIC", *arguments, "-o", folder / name)
        assert result.returncode == 0, result.stderr

    flags = ["-std=c++17", "-O1", "-frounding-math", "-fno-strict-aliasing", "-fvisibility=hidden"]
    library("2.so", *flags, HERE / "libvortex_double.cpp", "-pthread", "-ldl")
    newest = (folder / "2.so").read_bytes()
    (folder / "2.2.so").write_bytes(newest.replace(b"coalescer misses", b"?" * 16))
    stub = ["-nostdlib", "-xc", HERE / "other_versions_double.c"]
    for version, macro in _OTHER_VERSIONS.items():
        library(f"{version}.so", f"-D{macro}", "-fno-builtin", *stub)
    library("libsimx.so", *stub)
    library("driver.so", "-Wl,--no-as-needed", f"-L{folder}", "-lsimx", *stub)


class Call(NamedTuple):
    pid: int
    name: str
    first: int  # Its sizes or ids: see the function's `refused` in libvortex_double.cpp.
    second: int


class Library:
    """A libvortex that WARPFORGE_VORTEX names for the length of a test."""

    is_double = False

    def __init__(self, path, monkeypatch):
        self.path = path / "libvortex.so" if path.is_dir() else path
        self.folder = self.path.parent
        monkeypatch.setenv("WARPFORGE_VORTEX", str(self.path))


class VortexDouble(Library):
    """Each test has its own copy at its own path, and so a runtime and a device of its own."""

    is_double = True

    def __init__(self, built, folder, monkeypatch):
        self._built, self._monkeypatch = built, monkeypatch
        super().__init__(folder, monkeypatch)
        self._log = folder / "calls.log"
        self._log.touch()
        shutil.copy(built / "libsimx.so", folder)
        shutil.copy(built / "driver.so", folder / "libvortex-simx.so")
        shutil.copy(built / "2.so", self.path)
        monkeypatch.setenv("VORTEX_DOUBLE_LOG", str(self._log))
        monkeypatch.setenv("VORTEX_DOUBLE_ONCE", str(folder))
        for name in ("VORTEX_DRIVER", "VORTEX_PROFILING"):
            monkeypatch.delenv(name, raising=False)

    def configure(self, *, driver=None, **settings):
        """For processes that start later. By default it has the shape of SimX's default build.

        `version` is "2.2", or "3" or "2.1", whose every function aborts; else it acts as 31e4765d.
        `fail`, `hang` and `abort` name functions, with commas between, and apply to every call.
        `driver` adds a driver of that name, such as "xrt", and sets VORTEX_DRIVER.
        """
        assert settings.keys() <= _SETTINGS, settings.keys() - _SETTINGS
        for name, value in settings.items():
            self._monkeypatch.setenv(f"VORTEX_DOUBLE_{name.upper()}", str(value))
        if "version" in settings:
            special = self._built / f"{settings['version']}.so"
            self.path.unlink()
            shutil.copy(special if special.exists() else self._built / "2.so", self.path)
        if driver:
            shutil.copy(self._built / "driver.so", self.folder / f"libvortex-{driver}.so")
            self._monkeypatch.setenv("VORTEX_DRIVER", driver)
        return self

    def once(self, mishap, function):
        """The next call of `function`, in whichever process, will "fail", "hang" or "abort"."""
        assert mishap in ("fail", "hang", "abort"), mishap
        (self.folder / f"{function}.{mishap.upper()}").touch()

    def calls(self, name=None):
        """Each call that has begun, in order, or those of one function."""
        lines = map(str.split, self._log.read_text().splitlines())
        made = [Call(int(pid), called, int(a), int(b)) for pid, called, a, b in lines]
        return [call for call in made if name in (None, call.name)]
