"""Arguments that several commands take."""

import contextlib
import enum
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from warpforge._cli.terminal import progress_bar
from warpforge._errors import WarpForgeError
from warpforge._store.bucket import is_url

if TYPE_CHECKING:
    from warpforge._exporters.otlp.options import Options
    from warpforge._store.trace import Trace

TracePath = Annotated[
    str, typer.Argument(metavar="TRACE", help="A trace's folder, or its s3:// URL.")
]
TraceFolderPath = Annotated[str, typer.Argument(metavar="TRACE", help="A trace's folder.")]


def local_folder(folder: str | None) -> str | None:
    if is_url(folder):
        raise WarpForgeError(
            "-o needs a local folder, and not a URL: `warpforge run --upload URL` copies that to "
            "a bucket as it grows, and `warpforge upload DIR URL` afterwards"
        )
    return folder


Output = Annotated[
    str | None,
    typer.Option(
        "-o",
        "--output",
        metavar="DIR",
        callback=local_folder,
        help="The trace's folder; by default, a new one in runs/.",
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a trace that is in DIR.")]

Start = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="From here on: an offset such as 1.5s, or epoch ns."),
]
End = Annotated[str | None, typer.Option(metavar="TIME", help="Up to here, likewise.")]
SpanChoice = Annotated[
    list[str] | None,
    typer.Option(
        "--span",
        metavar="NAME|ID",
        help="Only these spans, what is in them and their GPU work; repeatable.",
    ),
]
TraceId = Annotated[
    str | None,
    typer.Option(metavar="HEX", help="Only the spans of this OpenTelemetry trace, and their work."),
]
Exact = Annotated[
    bool, typer.Option("--exact", help="Judge all of a long trace, and not a sample; slow.")
]


class Detail(enum.StrEnum):
    budget = "budget"
    all = "all"


OtlpProtocol = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="http/protobuf or grpc; by default, grpc only on port 4317."),
]
OtlpDetail = Annotated[
    Detail | None, typer.Option(help="Fold kernels beyond the span budget, or send every one.")
]
SpanBudget = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="The kernels of a trace that are not folded; 2,000."),
]


def otlp_options(
    endpoint: str | None,
    protocol: str | None,
    detail: Detail | None,
    span_budget: int | None,
) -> "Options":
    from warpforge._exporters.otlp.options import ALL, DEFAULT_BUDGET, Options

    if endpoint is not None and not endpoint.strip():
        raise WarpForgeError("the endpoint is empty: give a URL such as http://localhost:4318")
    if detail is Detail.all and span_budget is not None:
        raise WarpForgeError("--detail all has no budget: leave out --span-budget")
    budgets = {None: None, Detail.all: ALL, Detail.budget: str(DEFAULT_BUDGET)}
    budget = budgets[detail] if span_budget is None else str(span_budget)
    return Options(endpoint, protocol, budget)


def open_trace(path: str) -> "Trace":
    from warpforge._store.trace import Trace

    with progress_bar("Projecting the journal") as progress:
        return Trace(path, progress)


@contextlib.contextmanager
def open_part(
    path: str, start: str | None, end: str | None, span: list[str] | None, trace_id: str | None
) -> Iterator["Trace"]:
    """A trace that holds only what `--start`, `--end`, `--span` and `--trace-id` choose."""
    from warpforge._store.narrowing import narrowed

    with open_trace(path) as whole, narrowed(whole, start, end, span, trace_id) as part:
        yield part
