"""`warpforge kernel args`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warpforge._cli.terminal import counted, printable
from warpforge._errors import WarpForgeError

if TYPE_CHECKING:
    from warpforge._backends.vortex.program import Layout

_KEYS = ("name", "offset", "size", "alignment", "pointer")


def _content(path: str) -> bytes:
    try:
        if Path(path).is_char_device():  # It might never end.
            raise WarpForgeError(f"{path} is a device: give a kernel's linked ELF file")
        return Path(path).read_bytes()
    except OSError as error:
        raise WarpForgeError(f"cannot read {path!r}: {error.strerror}") from error


def _lines(layout: "Layout") -> list[str]:
    count, size = counted(len(layout.arguments), "argument"), counted(layout.size_bytes, "byte")
    lines = [f"{printable(layout.struct)}: {count}, {size} in all"]
    if layout.arguments:
        width = max(len("Name"), *(len(printable(each.name)) for each in layout.arguments))
        lines.append(f"  {'Name':<{width}}  Offset  Size  Alignment  Pointer  Type")
        lines += [
            f"  {printable(each.name):<{width}}  {each.offset:>6}  {each.size:>4}  "
            f"{each.alignment:>9}  {'yes' if each.pointer else 'no':<7}  "
            + printable(each.type.name)
            for each in layout.arguments
        ]
    if layout.leading:
        fields = ", ".join(f"{each.name} at {each.offset}" for each in layout.leading)
        lines.append(f"A launch fills in {fields}.")
    return lines


def args(
    elf: Annotated[str, typer.Argument(metavar="ELF", help="A linked kernel, compiled with -g.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    struct: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The struct of arguments, if not kernel_body's."),
    ] = None,
) -> None:
    """List a Vortex kernel's arguments, from its DWARF.

    It leaves out the leading grid_dim, block_dim and shared_mem, which a launch fills in. The JSON
    is an array of objects with `name`, `offset`, `size`, `alignment` and `pointer`.
    """
    from warpforge._backends.vortex.elf import layout_of

    layout = layout_of(_content(elf), elf, struct=struct)
    if as_json:
        entries = [{key: getattr(each, key) for key in _KEYS} for each in layout.arguments]
        print(json.dumps(entries, indent=2))
    else:
        print("\n".join(_lines(layout)))
