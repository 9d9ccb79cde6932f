"""Reads a linked RISC-V ELF file: the image to upload, and the layout of its arguments."""

import contextlib
import io
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.program import Layout, Program

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile

_MAGIC = b"\x7fELF"
_WRITABLE, _ALLOCATED, _CODE, _THREAD_LOCAL = 0x1, 0x2, 0x4, 0x400  # Of a section's flags.
_COMPRESSED_CODE, _FLOAT_ABI = 0x1, 0x6  # Of the file's flags.
_MOST_IMAGE_BYTES = 256 << 20
# Kernels are often compiled for more than they use: Vortex's own for atomics, which its default
# build lacks. These masks and values find each extension's instructions.
_INSTRUCTIONS = {
    "a": [(0x7F, 0x2F)],
    "d": [(0x705F, 0x3007), (0x600_0073, 0x200_0043), (0x600_007F, 0x200_0053)],
    "v": [(0x7F, 0x57)],
}


def _refusal(label: str, why: str) -> VortexError:
    return VortexError(f"{label}: {why}", Status.INVALID_IMAGE)


def _why_not_elf(content: bytes) -> str:
    if not content:
        return "it is empty: give a kernel's linked ELF file"
    low, high = (int.from_bytes(content[at : at + 8], "little") for at in (0, 8))
    if low and low % 4 == 0 and 0 < len(content) - 16 <= high - low < 1 << 32:
        return "it looks like a .vxbin, which has no DWARF: give the ELF file that it was made from"
    if content.startswith(b"!<arch>"):
        return "it is an archive: give the linked ELF file"
    if b"\0" not in content[:4096]:
        return "it is text, not an ELF file: compile it first, as `warpforge kernel build` does"
    return "it is not an ELF file: give a kernel's linked ELF file"


def _check_kind(elf: "ELFFile", size_bytes: int, label: str) -> None:
    if elf["e_machine"] != "EM_RISCV":
        raise _refusal(label, f"it is for {elf.get_machine_arch()}: give a RISC-V kernel")
    if not elf.little_endian:
        raise _refusal(label, "it is big-endian, and Vortex is little-endian")
    if elf["e_type"] == "ET_REL":
        raise _refusal(label, "it is an object file: link it, and give the result")
    if elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"] > size_bytes:
        raise _refusal(label, f"it is cut short, at {size_bytes:,} bytes: build or copy it again")


@contextlib.contextmanager
def _opened(content: bytes, label: str) -> Iterator["ELFFile"]:
    try:
        from elftools.elf.elffile import ELFFile

        from warpforge._backends.vortex.layout_types import LayoutError
    except ImportError as error:
        raise VortexError(
            "reading a Vortex kernel needs pyelftools: pip install 'warpforge[vortex]'",
            Status.NOT_SUPPORTED,
        ) from error
    if not content.startswith(_MAGIC):
        raise _refusal(label, _why_not_elf(content))
    try:
        elf = ELFFile(io.BytesIO(content))
        _check_kind(elf, len(content), label)
        yield elf
    except VortexError:
        raise
    except LayoutError as error:
        raise _refusal(label, str(error)) from None
    except Exception as error:  # pyelftools meets damage with errors of every class.
        detail = f"{type(error).__name__}: {error}".removesuffix(": ")[:200]
        why = f"it is damaged or cut short ({detail}): build or copy it again"
        raise _refusal(label, why) from error


def _layout(elf: "ELFFile", label: str, struct: str | None) -> Layout:
    from warpforge._backends.vortex import layout

    if not any(elf.get_section_by_name(name) for name in (".debug_info", ".zdebug_info")):
        raise _refusal(
            label,
            "it has no DWARF, so its arguments are unknown: compile with -g, and do not strip it",
        )
    dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
    return layout.read(dwarf, elf.elfclass // 8, struct)


def _sections(elf: "ELFFile") -> list[Any]:
    """Those that take room in the device's memory. Zeroed thread-local data takes none."""
    return [
        section
        for section in elf.iter_sections()
        if section["sh_flags"] & _ALLOCATED and section["sh_size"]
        if not (section["sh_flags"] & _THREAD_LOCAL and section["sh_type"] == "SHT_NOBITS")
    ]


def _image(elf: "ELFFile", label: str) -> bytes:
    # By sections, since a linker may put the file's own headers at the start of a segment.
    sections = _sections(elf)
    stored = [s for s in sections if s["sh_type"] != "SHT_NOBITS"]
    segments = list(elf.iter_segments("PT_LOAD"))
    if not stored or not segments:
        raise _refusal(label, "it has no code to load: give the linked kernel itself")
    lowest = min(sections, key=lambda section: section["sh_addr"])
    start = lowest["sh_addr"]
    if elf["e_entry"] != start:
        raise _refusal(
            label,
            f"Vortex starts a kernel at its lowest address, {start:#x} in {lowest.name}, but its "
            f"entry is {elf['e_entry']:#x}: link it with the start-up code first",
        )
    if any(s["p_filesz"] and s["p_paddr"] != s["p_vaddr"] for s in segments):
        raise _refusal(
            label, "a section is loaded at one address and used at another: link with no AT"
        )
    size_bytes = max(s["sh_addr"] + s["sh_size"] for s in stored) - start
    if size_bytes > _MOST_IMAGE_BYTES:
        raise _refusal(label, f"its sections span {size_bytes:,} bytes: link them side by side")
    flat = bytearray(size_bytes)
    for section in stored:
        data, at = section.data(), section["sh_addr"] - start
        if len(data) != section["sh_size"]:
            raise _refusal(label, f"{section.name} is cut short: build or copy it again")
        flat[at : at + len(data)] = data
    ends = [s["p_vaddr"] + s["p_memsz"] for s in segments]
    end = max(*ends, *(s["sh_addr"] + s["sh_size"] for s in sections))
    return b"".join([start.to_bytes(8, "little"), end.to_bytes(8, "little"), flat])


def _extensions(elf: "ELFFile") -> str:
    section = elf.get_section_by_name(".riscv.attributes")
    found = re.search(rb"rv(?:32|64)([a-z0-9_]+)", section.data()) if section else None
    names = re.findall(r"(?:^|_)([a-z])\d+p\d+", found[1].decode()) if found else []
    by_abi = ["", "f", "fd", "fdq"][(elf["e_flags"] & _FLOAT_ABI) >> 1]
    code = [section.data() for section in _sections(elf) if section["sh_flags"] & _CODE]
    words = {
        int.from_bytes(data[at : at + 4], "little")
        for data in code
        for at in range(0, len(data), 4)
    }
    unused = {
        name
        for name, patterns in _INSTRUCTIONS.items()
        if not any(word & mask == value for mask, value in patterns for word in words)
    }
    return "".join(name for name in dict.fromkeys([*names, *by_abi]) if name not in unused)


def _symbol(elf: "ELFFile", name: str) -> int | None:
    table: Any = elf.get_section_by_name(".symtab")
    symbols = table.get_symbol_by_name(name) if table else None
    return int(symbols[0]["st_value"]) if symbols else None


def _has_start_up(elf: "ELFFile") -> bool:
    table: Any = elf.get_section_by_name(".symtab")
    symbols = table.iter_symbols() if table else ()
    first = (each.name for each in symbols if each["st_value"] == elf["e_entry"])
    return not any(re.match(r"kernel_body$|_ZL?11kernel_body", name) for name in first)


def _name(elf: "ELFFile", label: str) -> str:
    section = elf.get_section_by_name(".warpforge.name")
    stated: bytes = section.data().partition(b"\0")[0] if section else b""
    return stated.decode(errors="backslashreplace") or PurePath(label).stem


def layout_of(content: bytes, label: str, *, struct: str | None = None) -> Layout:
    """Of any linked RISC-V file with DWARF, even one that Vortex could not run."""
    with _opened(content, label) as elf:
        return _layout(elf, label, struct)


def load(content: bytes, label: str, *, struct: str | None = None) -> Program:
    """`label` is the file's path: it goes in errors, and names a kernel that states no name."""
    with _opened(content, label) as elf:
        if elf["e_type"] != "ET_EXEC":
            raise _refusal(label, "it has no fixed address: link it with -static -no-pie")
        if elf["e_flags"] & _COMPRESSED_CODE:
            raise _refusal(
                label,
                "it has compressed instructions, which Vortex cannot run: compile it and its "
                f"libraries with no `c` in -march, such as rv{elf.elfclass}imaf",
            )
        return Program(
            name=_name(elf, label),
            xlen=elf.elfclass,
            layout=_layout(elf, label, struct),
            image=_image(elf, label),
            static_shared_bytes=_symbol(elf, "__wf_static_shared_bytes"),
            extensions=_extensions(elf),
            writable=tuple(
                (s["sh_addr"], s["sh_size"]) for s in _sections(elf) if s["sh_flags"] & _WRITABLE
            ),
            local_bytes=_symbol(elf, "__wf_local_bytes"),
            has_start_up=_has_start_up(elf),
        )


def source_line(content: bytes, address: int) -> str | None:
    """Where the instruction at `address` came from, as "file:line", if the DWARF says."""
    with contextlib.suppress(VortexError), _opened(content, "") as elf:
        dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        for table in filter(None, map(dwarf.line_program_for_CU, dwarf.iter_CUs())):
            rows = [entry.state for entry in table.get_entries() if entry.state]
            for row, following in itertools.pairwise(rows):
                if row.line and not row.end_sequence and row.address <= address < following.address:
                    file = table["file_entry"][row.file - (table["version"] < 5)]
                    return f"{PurePath(os.fsdecode(file.name)).name}:{row.line}"
    return None
