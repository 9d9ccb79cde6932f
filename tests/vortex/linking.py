"""Small RISC-V files made by a stock compiler alone, with nothing of WarpForge's in them."""

import io
import shutil

from elftools.elf.elffile import ELFFile

from tests.driving import execute, need

GCC = "riscv64-unknown-elf-gcc"
_TARGETS = {32: ["-march=rv32imaf", "-mabi=ilp32f"], 64: ["-march=rv64imafd", "-mabi=lp64d"]}
_PRELUDE = "#include <stddef.h>\n#include <stdint.h>\n#define __UNIFORM__\n"


def link(folder, *sources, xlen=32, flags=(), language="cpp", compiler=(GCC,), name="kernel.elf"):
    """Gives the file's path. Its entry is its lowest address, unless `flags` move it."""
    need(shutil.which(compiler[0]), compiler[0])
    paths = [folder / f"part{number}.{language}" for number in range(len(sources))]
    for path, source in zip(paths, sources, strict=True):
        path.write_text(_PRELUDE + source)
    usual = ["-g", "-O2", "-w", "-ffreestanding", "-nostdlib", "-mcmodel=medany", *_TARGETS[xlen]]
    usual += ["-fno-exceptions", "-Wl,-Ttext=0x80000000,-e,0x80000000"]
    result = execute(*compiler, *usual, *flags, *paths, "-o", folder / name)
    assert result.returncode == 0, result.stderr
    return folder / name


def constants(content):
    """The bytes of each variable that has some in the file, by name."""
    elf = ELFFile(io.BytesIO(content))
    found = {}
    for symbol in elf.get_section_by_name(".symtab").iter_symbols():
        if symbol["st_info"]["type"] == "STT_OBJECT":
            section = elf.get_section(symbol["st_shndx"])
            start = symbol["st_value"] - section["sh_addr"]
            found[symbol.name] = section.data()[start : start + symbol["st_size"]]
    return found
