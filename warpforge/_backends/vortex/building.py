"""Turns HIP source into a Vortex kernel: preprocess, compile, rewrite branches, link."""

import contextlib
import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from warpforge._backends.vortex import (
    building_entry,
    building_flags,
    building_link,
    building_variables,
    toolchain,
)
from warpforge._backends.vortex.building_flags import Target
from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._errors import WarpForgeError
from warpforge._journal import disk_cache
from warpforge._resources import resource

__all__ = ["Target", "build", "kernel_names"]

_HOST_CODE = re.compile(r"^[^/\n]*(<<<|\b(hipMalloc|cudaMalloc|hipLaunchKernel|int main\b))", re.M)
_HINTS = {
    r"undefined (reference|symbol)": (
        "no library is linked unless it is named, and a library cannot call the kernel's source"
    ),
    r"frame.larger.than": "a thread has 8 KiB of stack, so keep large arrays in a buffer",
    r"-W(error=)?(vla|alloca)": "a thread has 8 KiB of stack, so give each array a fixed size",
}
_LINKERS_NOISE = re.compile(r"^(collect2:.*\n?|.* with RWX permissions\n?|/\S*/ld: )", re.M)


def _quoted(path: str) -> str:
    """As a C string literal."""
    plain = re.compile(rb"[\w ./+,:@=<>()-]")
    spelled = (bytes([byte]) for byte in os.fsencode(path))
    return '"' + "".join(c.decode() if plain.match(c) else f"\\{c[0]:03o}" for c in spelled) + '"'


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="surrogateescape")


@functools.cache
def _own_digest() -> str:
    """Of everything of ours that shapes a kernel."""
    here = Path(__file__).parent
    sources = Path(resource("kernels", "vortex"))
    files = [*here.glob("building*.py"), *here.glob("divergence/**/*.py"), *sources.glob("*.*")]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in sorted(files))).hexdigest()


class _Unit:
    """One source file on its way through one compiler."""

    def __init__(
        self, source: str, path: str, target: Target, options: Sequence[str], folder: Path
    ) -> None:
        self.path, self.target, self.folder = path, target, folder
        self.compiler = toolchain.find()
        for_compiler, self.for_linker, macros = building_flags.split(options)
        self.flags = [*building_flags.compiling(self.compiler, target, path), *for_compiler]
        source = source.removeprefix("\ufeff")
        self.text = f'#line 1 "<options>"\n{macros}#line 1 {_quoted(path)}\n{source}\n\n'
        preprocessed = _text(self._compiled("", "-E", "-DWF_FINDING_KERNELS"))
        self.preprocessed = preprocessed.replace(folder.name, "")
        self.kernels = building_entry.kernels_in(self.preprocessed)

    def _failure(self, log: str) -> VortexError:
        log = _LINKERS_NOISE.sub("", log.replace(f"{self.folder}{os.sep}", "")).strip()
        hint = next((f" ({hint})" for sign, hint in _HINTS.items() if re.search(sign, log)), "")
        if not hint and _HOST_CODE.search(self.text):
            hint = " (the file must hold only device code: launch it from Python)"
        summary = f"{self.path} does not build for Vortex{hint}"
        return VortexError(f"{summary}:\n{log}", Status.INVALID_IMAGE)

    def _compiled(self, ending: str, *flags: str) -> Path:
        # Quoted includes are looked for beside this file first, so it has a folder to itself.
        unit, output = self.folder / "wf-unit.cpp", self.folder / "wf-unit.out"
        unit.write_text(self.text + ending, encoding="utf-8", errors="surrogateescape")
        mapping = f"-fdebug-prefix-map={self.folder}=."
        done = self.compiler.run([*self.flags, *flags, mapping, str(unit), "-o", str(output)])
        if done.returncode or not output.exists():
            raise self._failure(done.stderr or f"the compiler ended with {done.returncode}")
        return output

    def check(self) -> None:
        self._compiled("", "-fsyntax-only")

    def key(self, name: str) -> object:
        compiler = [self.compiler.path, self.compiler.version, self.compiler.stamp]
        flags = [*self.compiler.flags, *self.flags, self.target.local_bytes]
        return [_own_digest(), compiler, flags, name, self.text, self.preprocessed]

    def linked(self, kernel: building_entry.Kernel, name: str) -> bytes:
        entry = building_entry.entry_point(kernel, name)
        assembly = _text(self._compiled(entry, "-S"))
        if problems := list(building_variables.problems(self.preprocessed, kernel)):
            raise self._failure("\n".join(problems))
        if self.compiler.native:  # -Xclang does not reach its assembler, so it makes the object.
            code = self._compiled(entry, "-c").rename(self.folder / "kernel.o")
        else:
            from warpforge._backends.vortex import divergence

            try:
                assembly = divergence.rewrite(assembly, self.target.xlen)
            except WarpForgeError as error:
                raise self._failure(str(error)) from error
            code = self.folder / "kernel.s"
            code.write_text(assembly, encoding="utf-8", errors="surrogateescape")
        try:
            return building_link.link(
                self.compiler, self.target, assembly, code, name, self.for_linker
            )
        except building_link.LinkError as error:
            raise self._failure(str(error)) from error


@contextlib.contextmanager
def _unit(source: str, path: str, target: Target, options: Sequence[str]) -> Iterator[_Unit]:
    if "\0" in source or "\0" in path:
        raise VortexError(f"{path} is not text: give a HIP source file", Status.INVALID_IMAGE)
    try:
        with tempfile.TemporaryDirectory(prefix="warpforge-") as folder:
            yield _Unit(source, path, target, options, Path(folder))
    except (OSError, UnicodeEncodeError) as error:
        raise VortexError(f"{path} cannot be built: {error}", Status.INVALID_IMAGE) from error


def kernel_names(
    source: str, *, path: str, target: Target, options: Sequence[str] = ()
) -> list[str]:
    with _unit(source, path, target, options) as unit:
        return [kernel.name for kernel in unit.kernels]


def build(
    source: str, *, path: str, entry: str | None, target: Target, options: Sequence[str] = ()
) -> bytes:
    """A linked ELF with DWARF. `path` names the source in errors, and places its includes."""
    with _unit(source, path, target, options) as unit:
        try:
            kernel, name = building_entry.choose(unit.kernels, entry, path)
        except VortexError:
            unit.check()  # A slip in the source can hide a kernel, and is the better message.
            raise
        if unit.for_linker:  # What a library holds is not in the key.
            return unit.linked(kernel, name)
        return disk_cache.cached("vortex", unit.key(name), lambda: unit.linked(kernel, name))
