"""Compiles templates for AMD. It needs hiprtc, but no driver and no GPU."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from warpforge._backends.amd import libraries
from warpforge._backends.templates import amd_chips, cache
from warpforge._backends.templates.plan import Variant
from warpforge._errors import WarpForgeError

_OLDEST_HIP = 6
_INSTALL_ROCM = f"install ROCm {_OLDEST_HIP} or newer, and set ROCM_PATH if it is not in /opt/rocm"
# hiprtcVersion says 9.0 in every release, so the compiler is made to say what it is.
_VERSION_PROBE = """
#define TEXT(x) #x
#define VERSION(a, b, c) TEXT(a) "." TEXT(b) "." TEXT(c)
static_assert(false, "<<" VERSION(HIP_VERSION_MAJOR, HIP_VERSION_MINOR, HIP_VERSION_PATCH) " "
              __clang_version__ ">>");
"""
_BARE = ("--hiprtc-no-builtin-header", "-nogpuinc")
# The variables that change what hiprtc makes.
_SETTINGS = ("GPU_ENABLE_WGP_MODE", "HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND")


class Compiled(NamedTuple):
    code: bytes  # An ELF code object. Empty after an error.
    log: str


class _Compiler(NamedTuple):
    hip: str
    clang: str
    bare: tuple[str, ...]  # The options that leave out HIP's header, if it has them.


def _bindings() -> Any:
    try:
        return libraries.bindings("hiprtc", "hiprtc", "hiprtcVersion")
    except ImportError as error:
        raise WarpForgeError(
            f"hip-python, through which kernels are compiled for AMD, cannot be imported "
            f"({error}): install it with `pip install 'warpforge[amd]'`"
        ) from error
    except OSError as error:
        raise WarpForgeError(
            f"hiprtc, which compiles kernels for AMD, cannot be loaded ({error}): {_INSTALL_ROCM}"
        ) from error


def _checked(status: Any, *results: Any) -> Any:
    if status:
        raise WarpForgeError(f"hiprtc failed with {status.name}: check that it is installed whole")
    return results[0] if results else None


def _output(hiprtc: Any, program: Any, kind: str) -> bytes:
    content = bytearray(_checked(*getattr(hiprtc, f"hiprtcGet{kind}Size")(program)))
    if content:
        _checked(*getattr(hiprtc, f"hiprtcGet{kind}")(program, content))
    return bytes(content)


def _compile(source: str, name: str, options: Sequence[str]) -> Compiled:
    hiprtc, headers = _bindings(), cache.headers()
    texts, names = [text.encode() for text in headers.values()], list(map(str.encode, headers))
    text = f"{source}\n".encode()  # It refuses an empty one.
    program = _checked(
        *hiprtc.hiprtcCreateProgram(text, os.fsencode(name), len(names), texts, names)
    )
    try:
        flags = list(map(os.fsencode, options))
        [status] = hiprtc.hiprtcCompileProgram(program, len(flags), flags)
        log = _output(hiprtc, program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        log = re.sub(r"\S*/comgr-[^/\s]+/(input|include)/", "", log).strip()
        if status:
            return Compiled(b"", log or status.name)
        return Compiled(_output(hiprtc, program, "Code"), log)
    finally:
        hiprtc.hiprtcDestroyProgram(program.createRef())  # The handle itself would crash it.


@functools.cache
def _compiler() -> _Compiler:
    for options in (_BARE, ()):  # AMD means to drop the option.
        log = _compile(_VERSION_PROBE, "version.cu", ["--offload-arch=gfx90a", *options]).log
        if found := re.search(r"<<((\d+)\.\d+\.\d+) (.*)>>", log):
            if int(found[2]) < _OLDEST_HIP:
                raise WarpForgeError(f"HIP {found[1]} is too old: {_INSTALL_ROCM}")
            return _Compiler(found[1], found[3], options)
    raise WarpForgeError(f"hiprtc cannot compile anything ({log}): {_INSTALL_ROCM}")


def name_and_version() -> str:
    return f"hiprtc {_compiler().hip}"


def check_target(target: str) -> None:
    amd_chips.family_of(target)
    first = amd_chips.FIRST_HIP.get(target, (_OLDEST_HIP, 0))
    if tuple(map(int, _compiler().hip.split("."))) < first:
        raise WarpForgeError(
            f"{name_and_version()} cannot compile for {target}: "
            f"install ROCm {first[0]}.{first[1]} or newer"
        )


def compile_source(
    source: str,
    path: str,
    macros: Mapping[str, int],
    target: str,
    *,
    bare: bool = False,
    options: Sequence[str] = (),
) -> Compiled:
    """Any source, with no cache. It can include the headers of `kernels/` by name.

    WF_WARP picks the size of a wavefront. A `bare` source needs no more of HIP than bare_hip.h has.
    """
    check_target(target)
    wave = amd_chips.checked_wave(target, macros.get("WF_WARP"))
    flags = [f"--offload-arch={target}", "-std=c++17", *(_compiler().bare if bare else ())]
    if wave != amd_chips.family_of(target).waves[0]:
        flags.append("-mwavefrontsize64")
    flags += [f"-D{name}={value}" for name, value in {**macros, "WF_WARP": wave}.items()]
    compiled = _compile(source, os.path.basename(path), [*flags, *options])
    if not compiled.code:
        raise WarpForgeError(f"{path} does not compile for {target}:\n{compiled.log}")
    return compiled


def _build(source: str, path: str, macros: Mapping[str, int], target: str, *, bare: bool) -> bytes:
    settings = [os.environ.get(name) for name in _SETTINGS]
    return cache.cached(
        ["hiprtc", _compiler(), settings, target, source, macros, bare],
        lambda: compile_source(source, path, macros, target, bare=bare).code,
    )


def code_object(variant: Variant, target: str) -> bytes:
    """For a target with no features, such as gfx942: it loads with XNACK or SRAM ECC on or off."""
    return _build(variant.source, variant.path, variant.macros, target, bare=True)


def plain_code_object(source: str, path: str, target: str) -> bytes:
    """With HIP's own header, as a user's kernel has."""
    return _build(source, path, {}, target, bare=False)
