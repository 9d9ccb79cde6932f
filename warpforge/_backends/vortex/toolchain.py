"""Finds a RISC-V C++ compiler, and runs it."""

import contextlib
import functools
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from warpforge._backends.vortex.errors import Status, VortexError

VARIABLE = "WARPFORGE_VORTEX_CXX"
TIMEOUT_S = 300.0
NATIVE_FLAGS = ("-Xclang", "-target-feature", "-Xclang", "+vortex")

_GCC_NAMES = tuple(
    f"{triple}-g++"
    for triple in ("riscv64-unknown-elf", "riscv32-unknown-elf", "riscv-none-elf", "riscv64-elf")
)
_REMEDY = f"install one (Debian: gcc-riscv64-unknown-elf), or name GCC or clang in {VARIABLE}"


@dataclass(frozen=True)
class Compiler:
    path: str
    flags: tuple[str, ...]  # Those that follow it in the variable.
    version: str
    is_clang: bool
    native: bool  # Vortex's own clang, which adds split and join itself.
    stamp: tuple[int, int]  # Its size and time, which change when it is built again.

    def run(self, arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
        return _run([self.path, *self.flags, *arguments])


def _run(command: Sequence[str], source: str = "") -> subprocess.CompletedProcess[str]:
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"LC_ALL": "C"},
            process_group=0,  # The work is done by its children.
        )
    except OSError as error:
        raise VortexError(
            f"the compiler {command[0]} cannot be run ({error.strerror}): {_REMEDY}",
            Status.NOT_SUPPORTED,
        ) from error
    with process:
        try:
            output, log = process.communicate(source, timeout=TIMEOUT_S)
        except BaseException as error:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, subprocess.TimeoutExpired):
                raise VortexError(
                    f"the compiler {command[0]} did not finish in {TIMEOUT_S:g} s",
                    Status.INVALID_IMAGE,
                ) from error
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, log)


@functools.cache
def _examined(path: str, flags: tuple[str, ...], stamp: tuple[int, int]) -> Compiler:
    version = _run([path, *flags, "--version"]).stdout.partition("\n")[0].strip()
    is_clang = "clang" in version
    if is_clang:
        # Stock clang only warns of a feature that it does not know.
        trial = _run(
            [
                path,
                *flags,
                "--target=riscv32-unknown-elf",
                *NATIVE_FLAGS,
                "-xc++",
                "-S",
                "-o-",
                "-",
            ],
            "void f() {}",
        )
        native = trial.returncode == 0 and "vortex" not in trial.stderr
        is_riscv = trial.returncode == 0 or "vortex" in trial.stderr
    else:
        native, is_riscv = False, _run([path, *flags, "-dumpmachine"]).stdout.startswith("riscv")
    if not is_riscv:
        raise VortexError(f"{path} does not compile for RISC-V: {_REMEDY}", Status.NOT_SUPPORTED)
    return Compiler(path, flags, version, is_clang, native, stamp)


def _at(path: str, flags: Sequence[str] = ()) -> Compiler:
    found = os.stat(path)
    return _examined(os.path.abspath(path), tuple(flags), (found.st_size, found.st_mtime_ns))


def stock_gcc() -> Compiler | None:
    return next((_at(path) for name in _GCC_NAMES if (path := shutil.which(name))), None)


def find() -> Compiler:
    """The one that the variable names, which may add flags, or else one on the PATH."""
    if named := os.environ.get(VARIABLE, "").strip():
        words = [named]
        if not shutil.which(named):
            with contextlib.suppress(ValueError):
                words = shlex.split(named)
        if path := shutil.which(words[0]):
            return _at(path, words[1:])
        raise VortexError(
            f"{VARIABLE} is {named!r}, which is not a program: name a RISC-V g++ or a clang++",
            Status.NOT_SUPPORTED,
        )
    if compiler := stock_gcc():
        return compiler
    raise VortexError(f"no RISC-V C++ compiler was found: {_REMEDY}", Status.NOT_SUPPORTED)
