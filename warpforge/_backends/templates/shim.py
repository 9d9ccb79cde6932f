"""Runs kernels on the CPU, through kernels/cpu_shim.h. It is for checking, not for speed."""

import ctypes
import functools
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpforge._backends.templates import cache
from warpforge._backends.templates.plan import Launch, Variant
from warpforge._errors import WarpForgeError

Argument = int | float | np.number[Any] | NDArray[Any] | None
Triple = tuple[int, int, int]

_FLAGS = (
    "-std=c++17",
    "-O1",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-U_FORTIFY_SOURCE",  # Its longjmp refuses to change stacks.
)
_DYNAMIC_SHARED = re.compile(r"\bextern[ \t]+__shared__\b([^;\[]*?)(\w+)[ \t]*\[[ \t]*\]")
_running = threading.Lock()  # A library keeps its block in globals.


class NoCompilerError(WarpForgeError):
    pass


@functools.cache
def _find_compiler(chosen: str) -> tuple[list[str], str]:
    """The command, and its version."""
    for command in [shlex.split(chosen)] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            answer = subprocess.run([*command, "--version"], capture_output=True, text=True)
            return command, answer.stdout
    raise NoCompilerError(
        f"the CPU shim found no C++ compiler ({chosen or 'c++, g++ or clang++'}): "
        "install one, or name it in CXX"
    )


def compiler() -> tuple[list[str], str]:
    """The command, and what it says of its version."""
    return _find_compiler(os.environ.get("CXX", "").strip())


def _compile(command: list[str], text: str, label: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        includes = [f"-I{headers}" for headers in cache.include_folders()]
        command = [*command, *includes, "-o", str(library), "-x", "c++", "-"]
        result = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
        if result.returncode:
            raise WarpForgeError(f"{label} does not compile as C++:\n{result.stderr}")
        return library.read_bytes()


def _library(source: str, label: str, ending: str, macros: Mapping[str, int]) -> ctypes.CDLL:
    command, version = compiler()
    command = [*command, *_FLAGS, *(f"-D{name}={value}" for name, value in macros.items())]
    source = _DYNAMIC_SHARED.sub(r"\1* const \2 = (\1*)wf::shim::shared", source)
    text = f'#include "cpu_shim.h"\n#line 1 "{label}"\n{source}\n{ending}\n'
    key = ["shim", command, version, platform.machine(), platform.libc_ver(), text]
    content = cache.cached(key, lambda: _compile(command, text, label))
    # The loader knows a library by its path, so each needs a new one.
    with tempfile.NamedTemporaryFile(prefix=f"{label}-", suffix=".so") as file:
        file.write(content)
        file.flush()
        return ctypes.CDLL(file.name)


def _word(argument: Argument) -> int:
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data
    if isinstance(argument, float | np.floating):
        return int(np.float32(argument).view(np.uint32))
    return int(argument or 0)


def _launch(function: Any, entry: str, shape: Sequence[Any], arguments: Sequence[Argument]) -> None:
    words = (ctypes.c_uint64 * len(arguments))(*map(_word, arguments))
    with _running:
        fault = function(*shape, words, len(words))
    if fault:
        raise WarpForgeError(f"{entry} failed on the CPU shim: {fault.decode()}")


class Kernel:
    """The function `entry` of any source, compiled for the CPU."""

    def __init__(self, source: str, entry: str, macros: Mapping[str, int]) -> None:
        self._entry = entry
        self._launch = _library(source, entry, f"WF_SHIM_ENTRY({entry})", macros).wf_shim_launch
        self._launch.restype = ctypes.c_char_p

    def run(
        self, blocks: int, threads: int, shared_bytes: int, arguments: Sequence[Argument]
    ) -> None:
        _launch(self._launch, self._entry, (blocks, threads, shared_bytes), arguments)


class Module:
    """Several kernels from one compilation, with grids and blocks of three dimensions."""

    def __init__(
        self, source: str, entries: Sequence[str], macros: Mapping[str, int] | None = None
    ) -> None:
        exports = "\n".join(f"WF_SHIM_EXPORT({entry})" for entry in entries)
        label = entries[0] if len(entries) == 1 else "kernels"
        self._library = _library(source, label, exports, macros or {})

    def function(self, entry: str) -> Any:
        """What WF_SHIM_EXPORT defines."""
        function = getattr(self._library, f"wf_shim_launch_{entry}")
        function.restype = ctypes.c_char_p
        return function

    def launch(
        self,
        entry: str,
        grid: Triple,
        block: Triple,
        shared_bytes: int,
        arguments: Sequence[Argument],
    ) -> None:
        axes = ctypes.c_uint32 * 3
        _launch(self.function(entry), entry, (axes(*grid), axes(*block), shared_bytes), arguments)


@functools.cache
def _kernel(variant: Variant, warp: int, as_amd: bool) -> Kernel:
    macros = variant.macros | {"WF_WARP": warp} | ({"WF_AS_AMD": 1} if as_amd else {})
    return Kernel(variant.source, variant.entry, macros)


def run(launch: Launch, *arguments: Argument, warp: int = 32, as_amd: bool = False) -> None:
    """Arguments are the kernel's. A pointer is a host address, an array, or None for null.

    `as_amd` copies and counts as the build for AMD does.
    """
    kernel = _kernel(launch.variant, warp, as_amd)
    kernel.run(launch.blocks, launch.threads, launch.shared_bytes, arguments)
