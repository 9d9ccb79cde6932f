"""`warpforge run`."""

import contextlib
import enum
import os
import signal
from typing import Annotated

import typer

from warpforge._capture import launcher
from warpforge._cli.arguments import Output, Overwrite
from warpforge._cli.terminal import command_line, counted, progress_bar, say
from warpforge._errors import WarpForgeError
from warpforge._journal.layout import TraceFolder


class Api(enum.StrEnum):
    launches = "launches"
    all = "all"


def _report(trace: TraceFolder, unfinished: str | None) -> None:
    try:
        trace.check()
    except WarpForgeError:
        say(f"{trace.given} was deleted while the program ran, so nothing was recorded")
        return
    next_step = f"`{command_line('summary', trace.given)}`"
    if unfinished:
        say(f"{trace.given} has no tables yet ({unfinished}): {next_step} makes them")
        return
    from warpforge._store.projector import row_counts

    rows = row_counts(trace)
    recorded = [counted(rows["kernels"], "kernel"), counted(rows["spans"], "span")]
    if rows["losses"]:
        recorded.append(counted(rows["losses"], "loss", "losses"))
    hint = "Next:" if rows["kernels"] else "For why there are no kernels:"
    say(f"recorded {', '.join(recorded)} in {trace.given}. {hint} {next_step}")


def run(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="CMD", help="The program and its arguments.")
    ] = None,
    output: Output = None,
    overwrite: Overwrite = False,
    api: Annotated[
        Api, typer.Option(help="Which CUDA calls to record: launches, copies and waits, or all.")
    ] = Api.launches,
) -> int:
    """Record a program and its child processes.

    Standard input and output are the program's, signals are passed on, and so is its status.
    """
    with progress_bar("Finishing the tables") as progress:
        outcome = launcher.run(
            command or [], output, overwrite=overwrite, api=api.value, progress=progress
        )
    if outcome.trace:
        with contextlib.suppress(OSError):
            _report(outcome.trace, outcome.unfinished)
    # A shell stops a loop at Ctrl-C only if its command dies of that signal.
    if outcome.code == -signal.SIGINT and any(map(os.isatty, range(3))):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return 128 - outcome.code if outcome.code < 0 else outcome.code
