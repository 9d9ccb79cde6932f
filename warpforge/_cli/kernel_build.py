"""`warpforge kernel build`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from warpforge._cli.terminal import printable
from warpforge._errors import WarpForgeError


def _read(source: Path, output: Path) -> str:
    try:
        text = source.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError as error:
        raise WarpForgeError(f"{source} cannot be read: {error.strerror}") from error
    if output.exists() and output.samefile(source):
        raise WarpForgeError(f"{output} is the source itself: give another name to -o")
    return text


def _write(output: Path, content: bytes) -> None:
    from warpforge._journal.atomic import write_atomically

    try:
        if output.exists() and not output.is_file():  # Such as /dev/null, which must stay.
            output.write_bytes(content)
        else:
            write_atomically(os.path.realpath(output), content, durable=False)
    except OSError as error:
        raise WarpForgeError(f"{output} cannot be written: {error.strerror}") from error


def build(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A file of HIP kernels.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="ELF", help="What to write.")],
    name: Annotated[
        str | None,
        typer.Option(
            metavar="KERNEL", help="Which kernel, if there are several: add, or 'add<4>'."
        ),
    ] = None,
    xlen: Annotated[int, typer.Option(metavar="32|64", help="The device's word, in bits.")] = 32,
    extensions: Annotated[
        str | None,
        typer.Option(metavar="LETTERS", help="Its ISA. Else imf, or imfd for 64; a is atomics."),
    ] = None,
    local_bytes: Annotated[
        int, typer.Option(metavar="BYTES", help="The local memory of one of its cores.")
    ] = 16384,
    define: Annotated[
        list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")
    ] = None,
    include: Annotated[
        list[str] | None, typer.Option("-I", metavar="DIR", help="Look for headers here too.")
    ] = None,
) -> None:
    """Build a HIP kernel for Vortex.

    It needs a RISC-V GCC or clang, which WARPFORGE_VORTEX_CXX can name, but not Vortex itself.
    """
    from warpforge._backends.vortex import building

    text = _read(source, output)
    target = building.Target(xlen, extensions or ("imfd" if xlen == 64 else "imf"), local_bytes)
    if "" in (define or []) + (include or []):
        raise WarpForgeError("-D and -I each need a value")
    options = [*(f"-D{macro}" for macro in define or ()), *(f"-I{d}" for d in include or ())]
    try:
        content = building.build(text, path=str(source), entry=name, target=target, options=options)
    except WarpForgeError as error:
        message, _, log = str(error).partition(":\n")
        for line in log.splitlines():  # The compiler's, which one line could not hold.
            print(printable(line.expandtabs()), file=sys.stderr)
        raise WarpForgeError(message.replace(": name one of", ": give --name, one of")) from error
    _write(output, content)
    print(printable(f"Built {output} for {target.isa}"), file=sys.stderr)
