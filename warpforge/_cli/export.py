"""`warpforge export`."""

import contextlib
import dataclasses
import enum
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warpforge._cli import arguments, bulk
from warpforge._cli.arguments import TracePath, open_trace
from warpforge._cli.terminal import counted, progress_bar, say, size
from warpforge._errors import WarpForgeError
from warpforge._journal import upkeep
from warpforge._journal.layout import TraceFolder

if TYPE_CHECKING:
    from warpforge._exporters.otlp.options import Options


class Target(enum.StrEnum):
    perfetto = "perfetto"
    chrome = "chrome"
    otlp = "otlp"


def _refuse(to: Target, **flags: object) -> None:
    for name, value in flags.items():
        if value not in (None, []) and value is not False:
            raise WarpForgeError(f"--{name.replace('_', '-')} does not go with --to {to}")


def _write_timeline(trace: str, output: str, to: Target, **window: Any) -> None:
    from warpforge._exporters.timeline.write import write

    with open_trace(trace) as opened, progress_bar("Writing the timeline") as progress:
        written = write(
            opened,
            output,
            "chrome" if to is Target.chrome else "perfetto",
            **window,
            progress=progress,
        )
    say(f"wrote {counted(written.slices, 'slice')} to {output} ({size(written.size_bytes)})")
    if written.untimed:
        say(f"left out {counted(written.untimed, 'row')} with no time")
    if written.losses:
        say(f"the trace has losses, shown in its Losses rows: {', '.join(written.losses)}")


@contextlib.contextmanager
def _journal_of(trace: str) -> Iterator[TraceFolder]:
    from warpforge._store.mirror import downloaded

    with contextlib.ExitStack() as stack:
        with progress_bar("Fetching the journal") as progress:
            folder = stack.enter_context(downloaded(trace, progress, tables=False))
        yield folder


def _slow_ns(folder: TraceFolder, slow_span: str | None, *, only_slow: bool) -> int | None:
    if slow_span is not None:
        return round(upkeep.seconds("--slow-span", slow_span) * 1e9)
    if not only_slow:
        return None
    if recorded_s := upkeep.Upkeep.load(folder).slow_span_s:
        return round(recorded_s * 1e9)
    raise WarpForgeError(
        f"--only-slow needs --slow-span, such as 500ms, as {folder.given} was recorded with none"
    )


def _send(folder: TraceFolder, options: "Options", patience_s: float) -> int:
    from warpforge._exporters.otlp.export import export
    from warpforge._exporters.otlp.options import endpoint_of

    resume = f"`{options.resume_command(folder.given, endpoint_of(options.destinations()))}`"
    try:
        with progress_bar("Sending") as progress:
            report = export(folder, options, patience_s, progress)
    except KeyboardInterrupt:
        say(f"interrupted: {resume} resumes from there")
        raise
    for line in report.lines(resume):
        say(line)
    return 0 if report.whole else 1


def export(
    trace: TracePath,
    to: Annotated[Target, typer.Option(help="A timeline file, or an OpenTelemetry collector.")],
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="FILE", help="The timeline; .gz compresses it."),
    ] = None,
    start: arguments.Start = None,
    end: arguments.End = None,
    span: arguments.SpanChoice = None,
    endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="The collector's base URL; by default, OTEL_EXPORTER_OTLP_ENDPOINT."
        ),
    ] = None,
    protocol: arguments.OtlpProtocol = None,
    detail: arguments.OtlpDetail = None,
    span_budget: arguments.SpanBudget = None,
    only_slow: Annotated[
        bool, typer.Option("--only-slow", help="Send only slow spans, and what is in them.")
    ] = False,
    slow_span: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="What is slow, if not as in the recording; implies --only-slow."
        ),
    ] = None,
    patience: Annotated[
        float | None,
        typer.Option(
            min=1, metavar="SECONDS", help="How long to retry one request; 15 by default."
        ),
    ] = None,
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Send everything, even after an unfinished export.")
    ] = False,
    skip_refused: Annotated[
        bool,
        typer.Option(
            "--skip-refused", help="Give up on requests that the receiver calls bad, and go on."
        ),
    ] = False,
) -> int:
    """Write a timeline, or send spans, metrics and logs to a collector.

    An OTLP export that cannot finish exits with 1, and the next one to the same endpoint goes on
    from where it stopped.
    """
    bulk.prepare()
    if to is not Target.otlp:
        _refuse(to, endpoint=endpoint, protocol=protocol, detail=detail, span_budget=span_budget)
        _refuse(to, patience=patience, afresh=afresh, skip_refused=skip_refused)
        _refuse(to, only_slow=only_slow, slow_span=slow_span)
        if not output:
            example = "timeline.json" if to is Target.chrome else "timeline.pftrace"
            raise WarpForgeError(f"--to {to} needs a file to write: add -o {example}")
        _write_timeline(trace, output, to, start=start, end=end, span=span)
        return 0
    _refuse(to, output=output, start=start, end=end, span=span)
    options = arguments.otlp_options(endpoint, protocol, detail, span_budget)
    options = dataclasses.replace(options, afresh=afresh, skip_refused=skip_refused)
    is_on = bool(options.destinations())
    with _journal_of(trace) as folder:
        folder.check()
        slow_ns = _slow_ns(folder, slow_span, only_slow=only_slow)
        if is_on:
            return _send(folder, dataclasses.replace(options, slow_ns=slow_ns), patience or 15)
    say("nothing was sent, as OTEL_SDK_DISABLED or OTEL_*_EXPORTER=none has switched export off")
    return 0
