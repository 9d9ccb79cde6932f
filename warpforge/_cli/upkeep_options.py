"""The options of `warpforge run` for a recording that is left on."""

from typing import Annotated

import typer

from warpforge._journal.upkeep import DEFAULT_WINDOW_S

Sample = Annotated[
    str | None,
    typer.Option(metavar="SHARE", help="Record GPU work for this share of the time, such as 2%."),
]
SampleWindow = Annotated[
    str | None,
    typer.Option(
        metavar="TIME",
        help=f"The length of each window. Without it, {DEFAULT_WINDOW_S:g}s at first, and longer "
        "as the run ages.",
    ),
]
Paused = Annotated[
    bool, typer.Option("--paused", help="Record no GPU work until `warpforge resume`.")
]
MaxSize = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="Keep the folder below this, such as 2GB: the oldest goes."),
]
MaxAge = Annotated[
    str | None, typer.Option(metavar="TIME", help="Drop what is older than this, such as 30min.")
]
SlowSpan = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Keep what surrounds a span longer than this for longest."),
]
OnlySlow = Annotated[
    bool, typer.Option("--only-slow", help="With --otlp, export only such spans and their work.")
]
Upload = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Copy the trace to s3://BUCKET/PATH as the run goes."),
]
