"""What a kernel is built for, and the compiler's flags for that."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from warpforge._backends.vortex import toolchain
from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._resources import resource

# Vortex's defaults.
LOCAL_BYTES = 16384
_BASES = {32: 0x8000_0000, 64: 0x1_8000_0000}
_MOST_FRAME_BYTES = 7680  # Of a stack of 8192.

_FOR_ALL = (
    *("-std=gnu++17", "-O2", "-g", "-ffreestanding", "-fbuiltin", "-fno-pic", "-fno-common"),
    *("-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-fno-stack-protector"),
    *("-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-fno-math-errno"),
    *("-ffp-contract=fast", "-ffunction-sections", "-fdata-sections", "-ftls-model=local-exec"),
    "-fno-strict-aliasing",  # Kernels cast buffers freely, such as to float4.
    # So that every frame's size is in the assembly, where the stack is measured.
    *("-fomit-frame-pointer", "-Werror=vla", "-Werror=alloca"),
    "-fsigned-char",  # As on the x86 hosts whose ABI HIP follows.
)
_FOR_GCC = (
    *("-ffixed-s10", "-ffixed-s11", "-fwhole-program", "-fno-extern-tls-init"),
    *("-fno-tree-loop-distribute-patterns", f"-Werror=frame-larger-than={_MOST_FRAME_BYTES}"),
    *("-Wno-builtin-declaration-mismatch", "-fmax-errors=10"),
    # Or a `__shared__` variable is kept in a register across a call that has a barrier.
    *("-fno-ipa-reference", "-fno-ipa-modref"),
    "-fno-allow-store-data-races",  # Even under -Ofast.
    "-fno-zero-initialized-in-bss",  # So link.ld sees a `__shared__` type's default values.
)
_FOR_CLANG = (
    *("-ffixed-x26", "-ffixed-x27", "-fstandalone-debug", "-fno-addrsig", "-ferror-limit=10"),
    *(f"-Wframe-larger-than={_MOST_FRAME_BYTES}", "-Werror=frame-larger-than"),
)
# As Vortex builds its own kernels: selects with no branch, and no loop turned into a call.
_FOR_NATIVE = (
    *(*toolchain.NATIVE_FLAGS, "-Xclang", "-target-feature", "-Xclang", "+zicond"),
    *("-mllvm", "-disable-loop-idiom-all", "-DWF_NATIVE_DIVERGENCE"),
)


@dataclass(frozen=True)
class Target:
    xlen: int
    extensions: str  # Letters, of which only m, a, f and d are used.
    local_bytes: int = LOCAL_BYTES  # A core's, which its code has no way to ask.

    def __post_init__(self) -> None:
        if self.xlen not in _BASES:
            problem = f"a Vortex device has 32 or 64 bits, not {self.xlen!r}"
        elif not (self.extensions.isalpha() and self.extensions.islower()):
            problem = f"the extensions {self.extensions!r} are not letters such as 'imaf'"
        elif "m" not in self.extensions:
            problem = f"kernels need the M extension, which {self.extensions!r} lacks"
        elif "d" in self.extensions and "f" not in self.extensions:
            problem = f"the extensions {self.extensions!r} have d without f: add f"
        elif not 0 <= self.local_bytes < 1 << 30 or self.local_bytes & (self.local_bytes - 1):
            problem = f"local memory of {self.local_bytes} bytes is not a power of two below 2^30"
        else:
            return
        raise VortexError(problem, Status.INVALID_VALUE)

    @property
    def isa(self) -> str:
        return f"rv{self.xlen}i" + "".join(e for e in "mafd" if e in self.extensions)

    @property
    def abi(self) -> str:
        floats = next((e for e in "df" if e in self.extensions), "")
        return ("ilp32" if self.xlen == 32 else "lp64") + floats

    @property
    def base(self) -> int:
        return _BASES[self.xlen]


def machine(compiler: toolchain.Compiler, target: Target) -> list[str]:
    isa = target.isa if "f" in target.extensions else f"{target.isa}_zicsr"  # F brings it along.
    triple = [f"--target=riscv{target.xlen}-unknown-elf"] if compiler.is_clang else []
    return [*triple, f"-march={isa}", f"-mabi={target.abi}", "-mcmodel=medany"]


def compiling(compiler: toolchain.Compiler, target: Target, path: str) -> list[str]:
    if compiler.native:
        for_branches = list(_FOR_NATIVE)
    else:
        from warpforge._backends.vortex import divergence

        for_branches = divergence.flags(compiler.is_clang)
    include = resource("kernels", "vortex", "include")
    return [
        *machine(compiler, target),
        *_FOR_ALL,
        *(_FOR_CLANG if compiler.is_clang else _FOR_GCC),
        *for_branches,
        *("-isystem", include, "-include", os.path.join(include, "hip", "hip_runtime.h")),
        *("-iquote", os.path.dirname(path) or "."),
    ]


class Options(NamedTuple):
    for_compiler: list[str]
    for_linker: list[str]
    macros: str  # As directives to follow our headers, which a macro such as T would break.


def _directive(option: str) -> str:
    name, equals, value = option[2:].partition("\n")[0].partition("=")
    if option.startswith("-U"):
        return f"#undef {name}\n\n"
    return f"#undef {name.partition('(')[0]}\n#define {name} {value if equals else 1}\n\n"


def split(given: Sequence[str]) -> Options:
    if isinstance(given, str) or not all(isinstance(o, str) and "\0" not in o for o in given):
        raise VortexError(
            f"options must be a list of strings such as ['-DTILE=4'], not {given!r}",
            Status.INVALID_VALUE,
        )
    for_compiler, for_linker, macros = [], [], ""
    words = iter(given)
    for word in words:
        option = word + next(words, "") if word in ("-D", "-U", "-I", "-L", "-l") else word
        is_archive = option.endswith(".a") and not option.startswith("-")
        if is_archive or option.startswith(("-l", "-L", "-Wl,", "-fuse-ld=")):
            for_linker.append(option)
        elif option.startswith(("-D", "-U")) and option[2:].partition("=")[0] != "NDEBUG":
            macros += _directive(option)
        else:
            for_compiler.append(option)
    return Options(for_compiler, for_linker, macros)
