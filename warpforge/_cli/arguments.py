"""Arguments that several commands take."""

from typing import TYPE_CHECKING, Annotated

import typer

from warpforge._cli.terminal import progress_bar

if TYPE_CHECKING:
    from warpforge._store.trace import Trace

TracePath = Annotated[str, typer.Argument(metavar="TRACE", help="A trace's folder.")]
Output = Annotated[
    str | None,
    typer.Option(
        "-o", "--output", metavar="DIR", help="The trace's folder; by default, a new one in runs/."
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a trace that is in DIR.")]


def open_trace(path: str) -> "Trace":
    from warpforge._store.trace import Trace

    with progress_bar("Projecting the journal") as progress:
        return Trace(path, progress)
