"""Compiles templates for NVIDIA. It needs NVRTC, but no driver and no GPU."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpforge._backends.templates import cache
from warpforge._backends.templates.plan import Variant
from warpforge._errors import WarpForgeError


@dataclass(frozen=True)
class Compiled:
    ptx: str
    cubin: bytes  # Empty if only PTX was asked for.
    log: str


def _library() -> tuple[Any, str]:
    """The bindings, and NVRTC's version."""
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()  # The first call loads the library.
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise WarpForgeError(
            f"NVRTC, which compiles kernels for NVIDIA, cannot be loaded ({reason}): "
            "install it with `pip install 'warpforge[nvidia]'`"
        ) from error
    return nvrtc, f"{major}.{minor}"


def name_and_version() -> str:
    return f"NVRTC {_library()[1]}"


def _checked(status: Any, *results: Any) -> Any:
    if status:
        raise WarpForgeError(f"NVRTC failed with {status.name}: check that it is installed whole")
    return results[0] if results else None


def check_target(target: str) -> None:
    nvrtc, version = _library()
    known = _checked(*nvrtc.nvrtcGetSupportedArchs())
    match = re.fullmatch(r"sm_([0-9]{2,3})[af]?", target)
    if not match or int(match[1]) not in known:
        names = ", ".join(f"sm_{number}" for number in known)
        raise WarpForgeError(
            f"NVRTC {version} cannot compile for {target!r}: use one of {names}, "
            "or install an NVRTC that knows the chip"
        )


def _output(nvrtc: Any, program: Any, kind: str) -> bytes:
    content = bytearray(_checked(*getattr(nvrtc, f"nvrtcGet{kind}Size")(program)))
    if content:
        _checked(*getattr(nvrtc, f"nvrtcGet{kind}")(program, content))
    return bytes(content)


def compile_source(
    source: str,
    path: str,
    macros: Mapping[str, int],
    target: str,
    *,
    assemble: bool,
    options: Sequence[str] = (),
) -> Compiled:
    """Any source, with no cache. It can include the headers of `kernels/` by name."""
    nvrtc, _ = _library()
    check_target(target)
    architecture = target if assemble else target.replace("sm_", "compute_")
    defines = [f"-D{name}={value}" for name, value in macros.items()]
    flags = list(map(os.fsencode, [f"-arch={architecture}", "-std=c++17", *defines, *options]))
    headers = cache.headers()
    texts, names = [text.encode() for text in headers.values()], list(map(str.encode, headers))
    name = os.fsencode(os.path.basename(path))
    program = _checked(*nvrtc.nvrtcCreateProgram(source.encode(), name, len(names), texts, names))

    def text(kind: str) -> str:
        return _output(nvrtc, program, kind).rstrip(b"\0").decode(errors="replace")

    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = text("ProgramLog").strip()
        if status:
            raise WarpForgeError(f"{path} does not compile for {target}:\n{log or status.name}")
        return Compiled(text("PTX"), _output(nvrtc, program, "CUBIN") if assemble else b"", log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _build(
    source: str, path: str, macros: Mapping[str, int], target: str, *, assemble: bool
) -> bytes:
    def make() -> bytes:
        compiled = compile_source(source, path, macros, target, assemble=assemble)
        return compiled.cubin if assemble else compiled.ptx.encode()

    return cache.cached(["nvrtc", _library()[1], target, assemble, source, macros], make)


def cubin(variant: Variant, target: str) -> bytes:
    """Load this and not the PTX, which a driver older than NVRTC refuses."""
    return _build(variant.source, variant.path, variant.macros, target, assemble=True)


def plain_cubin(source: str, path: str, target: str) -> bytes:
    return _build(source, path, {}, target, assemble=True)


def ptx(variant: Variant, target: str) -> str:
    return _build(variant.source, variant.path, variant.macros, target, assemble=False).decode()
