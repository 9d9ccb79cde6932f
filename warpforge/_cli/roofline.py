"""`warpforge roofline`."""

import json
from typing import Annotated

import typer

from warpforge._cli.arguments import TracePath, open_trace
from warpforge._cli.terminal import console, say
from warpforge._errors import WarpForgeError
from warpforge._store.bucket import is_url


def _measure(path: str) -> None:
    """If it cannot, the ceilings that the trace already has, or a data sheet's, still serve."""
    from warpforge._capture.ceilings import store
    from warpforge._journal.layout import TraceFolder

    if is_url(path):
        raise WarpForgeError(
            "--measure writes into the trace: give its folder, and upload it again"
        )
    folder = TraceFolder(path)
    folder.check()
    if problem := store(folder):
        say(problem)


def _write_plot(path: str, svg: str) -> None:
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(svg)
    except OSError as error:
        raise WarpForgeError(f"cannot write the plot to {path!r}: {error.strerror}") from error


def roofline(
    trace: TracePath,
    as_json: Annotated[bool, typer.Option("--json", help="Print every entry, as JSON.")] = False,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE.svg", help="Also draw the roofline, into this file.")
    ] = None,
    kernels: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Only kernels with this in their name.")
    ] = None,
    measure: Annotated[
        bool,
        typer.Option("--measure", help="First measure its NVIDIA GPUs' ceilings, into the trace."),
    ] = False,
) -> None:
    """Say whether each kernel is bound by compute, memory or latency, and why.

    The JSON is an array with an object for each kernel and shape, the longest in all first. Each
    has `name`, `verdict` (`compute`, `memory`, `latency` or `unknown`), `evidence` and the figures.
    """
    from warpforge._analysis.roofline import entries
    from warpforge._cli.roofline_plot import roofline_svg
    from warpforge._cli.roofline_view import loss_lines, roofline_view

    if plot is not None and not plot.lower().endswith(".svg"):
        raise WarpForgeError(f"--plot writes SVG: give a name that ends in .svg, not {plot!r}")
    if measure:
        _measure(trace)
    with open_trace(trace) as opened:
        found = entries.roofline(opened, kernels)
    if plot is not None:
        _write_plot(plot, roofline_svg(found))
    if as_json:
        print(json.dumps(found.entries, indent=2))
        for line in loss_lines(found):
            say(line)
    else:
        out = console()
        out.print(roofline_view(found, out.width))
    if plot is not None:
        say(f"wrote {plot}")
