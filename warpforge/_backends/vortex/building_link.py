"""Links a kernel's assembly with the start-up code."""

import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from warpforge._backends.vortex import building_flags, toolchain
from warpforge._backends.vortex.building_flags import Target
from warpforge._resources import resource

_SYMBOL = r"([A-Za-z_][\w.$]*)"
_DEFINED = re.compile(rf"^(?:{_SYMBOL}(?::| = )|\s*\.(?:set|equ|comm)\s+{_SYMBOL})", re.MULTILINE)
_CALLED = re.compile(rf"^\s*(?:call|tail)\s+(?:\w+, *)?{_SYMBOL}", re.MULTILINE)
_SHARED = re.compile(rf"%tprel_hi\({_SYMBOL}")


class LinkError(Exception):
    """With the linker's log."""


def _undefined(pattern: re.Pattern[str], assembly: str) -> list[str]:
    defined = {name for pair in _DEFINED.findall(assembly) for name in pair}
    return sorted(set(pattern.findall(assembly)) - defined)


def _glue(name: str, dynamic: Sequence[str]) -> str:
    lines = ['.file "start.S"', '#include "start.S"']  # Or the ELF names a temporary file.
    # Every `extern __shared__` array starts where the static variables end.
    lines += ['.section .wf_dynamic_shared, "awT", @nobits', f".balign {16 if dynamic else 1}"]
    for array in dynamic:
        lines += [f".globl {array}", f".type {array}, @tls_object", f"{array}:"]
    lines += ['.section .warpforge.name, "", @progbits']
    lines += [".byte " + ", ".join(map(str, name.encode() + b"\0"))]
    return "\n".join(lines) + "\n"


def _arithmetic_library(compiler: toolchain.Compiler, target: Target) -> list[str]:
    """libgcc, for what the device has no instruction for. A clang seldom has its own for RISC-V."""
    if compiler.native:  # It may know of a stock libgcc, which only our pass makes safe to call.
        return []
    for source in (toolchain.stock_gcc() if compiler.is_clang else None, compiler):
        if source:
            flags = [flag.removesuffix("_zicsr") for flag in building_flags.machine(source, target)]
            path = source.run([*flags, "-print-libgcc-file-name"]).stdout.strip()
            if os.path.isfile(path):
                return [path]
    return []


def _instructions(elf64: bytes) -> Iterator[int]:
    table, entry_bytes, count = struct.unpack_from("<Q10xHH", elf64, 40)
    for index in range(count):
        flags, at, size = struct.unpack_from("<8xQ8xQQ", elf64, table + index * entry_bytes)
        if flags & 4:  # SHF_EXECINSTR
            yield from struct.unpack_from(f"<{size // 4}I", elf64, at)


def link(
    compiler: toolchain.Compiler,
    target: Target,
    assembly: str,
    code: Path,
    name: str,
    options: Sequence[str],
) -> bytes:
    """`code` holds `assembly`, or an object of it, in a folder that this may write to."""
    sources = resource("kernels", "vortex")
    glue, elf = code.with_name("glue.S"), code.with_name("kernel.elf")
    glue.write_text(_glue(name, _undefined(_SHARED, assembly)), encoding="utf-8")
    symbols = {
        "__wf_base": target.base,
        "__wf_local_bytes": target.local_bytes,
        "__wf_has_barriers": int("__wf_uses_barriers" in assembly),
    }
    done = compiler.run(
        [
            *building_flags.machine(compiler, target),
            *(["-fuse-ld=lld"] if compiler.is_clang else []),
            *("-nostdlib", "-static", "-Wl,--gc-sections,--build-id=none,--nmagic"),
            *(f"-Wl,--defsym={symbol}={value:#x}" for symbol, value in symbols.items()),
            *("-T", os.path.join(sources, "link.ld"), "-I", sources),
            *(str(glue), str(code), "-o", str(elf), *options),
            *(_arithmetic_library(compiler, target) if _undefined(_CALLED, assembly) else ()),
        ]
    )
    if done.returncode:
        raise LinkError(done.stderr)
    content = elf.read_bytes()
    if content[36 if target.xlen == 32 else 48] & 1:  # EF_RISCV_RVC
        raise LinkError(
            "it has compressed instructions, which Vortex cannot run: "
            f"every library that it calls must be built for {target.isa}"
        )
    if target.xlen == 64 and not compiler.native:
        from warpforge._backends.vortex.divergence import errata

        if any(map(errata.is_faulty, _instructions(content))):
            called = ", ".join(_undefined(_CALLED, assembly)) or "a library"
            raise LinkError(
                f"it calls {called}, where there is an `srai` by 32 or more, which SimX gets "
                "wrong: define that in the source, or use a narrower type"
            )
    return content
