"""`warpforge merge`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from warpforge._cli.arguments import Output, Overwrite
from warpforge._cli.importing import report
from warpforge._cli.terminal import counted, printable, progress_bar, say
from warpforge._journal.layout import TraceFolder, list_folder

if TYPE_CHECKING:
    from warpforge._store.merge_plan import Plan


def _traces_in(given: str) -> list[str]:
    """What is no trace, and has none directly below it, is refused when it is read."""
    from warpforge._store import bucket, mirror

    if bucket.is_url(given):
        return mirror.traces_under(given) or [given]
    folder = TraceFolder(given)
    with contextlib.suppress(OSError):
        names = [] if folder.exists() else list_folder(folder.path)
        below = (f"{given.rstrip('/')}/{name}" for name in names if not name.startswith("."))
        return [path for path in below if TraceFolder(path).exists()] or [given]
    return [given]


def _notes(plan: "Plan", live: list[str]) -> Iterator[str]:
    processes = counted(len(plan.writers), "process", "processes")
    yield f"merged {processes} from {counted(len(plan.sources), 'trace')}"
    if plan.repeats:
        copies = counted(plan.repeats, "copy", "copies")
        yield f"left out {copies} of processes that were given more than once"
    if plan.partial_repeats:
        yield f"of those, {plan.partial_repeats:,} held older events that the copy taken does not"
    for given in live:
        yield f"{given} is still being recorded, and was taken as it is now"
    for source in plan.sources:
        with contextlib.suppress(OSError):
            if list_folder(source.trace.join("vendor")):
                yield f"the profiler's own files stay in {source.trace.given}/vendor"


def merge(
    traces: Annotated[
        list[str],
        typer.Argument(metavar="TRACE...", help="Traces, or folders of them; s3:// URLs too."),
    ],
    output: Output = None,
    overwrite: Overwrite = False,
) -> None:
    """Join the traces of several hosts or ranks into one, and state their clocks' offsets.

    Processes and devices are numbered anew. Times stay as they are, and so do the inputs.
    """
    from warpforge._analysis.clock_words import sentences
    from warpforge._capture.destination import default_folder
    from warpforge._store import clocks, merging, mirror
    from warpforge._store.trace import Trace

    inputs = [path for given in traces for path in _traces_in(given)]
    if output:
        merging.check_output(TraceFolder(output), inputs, overwrite=overwrite)
    chosen = functools.cache(lambda: TraceFolder(output or default_folder()))
    with contextlib.ExitStack() as copies:
        with progress_bar("Merging") as progress:
            folders = [
                copies.enter_context(mirror.downloaded(path, progress, tables=False))
                for path in inputs
            ]
            plan, live = merging.merge(folders, chosen, overwrite=overwrite, progress=progress)
        for note in _notes(plan, live):
            say(note)
    with Trace(chosen().given) as merged:
        for sentence in sentences(clocks.offsets(merged)):
            print(printable(sentence))
    report(chosen().given)
