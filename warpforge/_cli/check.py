"""`warpforge check`."""

import contextlib
import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from warpforge._cli.arguments import TracePath, open_trace
from warpforge._errors import WarpForgeError
from warpforge._store.bucket import is_url


def emit(text: str) -> None:
    """`| head` must not turn a failed check into status 0."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def dumped(document: object) -> str:
    """As JSON in which a CI runner finds no command."""
    return json.dumps(document, indent=2).replace("##", "#\\u0023")


def _write(path: str, content: bytes, mode: str) -> None:
    if is_url(path):
        raise WarpForgeError(f"cannot write {path!r}: a report needs a local file, and not a URL")
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, mode) as file:
            file.write(content)
    except OSError as error:
        raise WarpForgeError(f"cannot write {path!r}: {error.strerror}") from None


def check(
    trace: TracePath,
    baseline: Annotated[
        list[str] | None,
        typer.Option(metavar="TRACE...", help="Earlier runs, or a folder of them; repeatable."),
    ] = None,
    threshold: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="The slowdown that is tolerated; 5%.")
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Settings and budgets; the nearest pyproject.toml."),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="Judge in spite of: empty, losses, unfinished, other-gpu, other-timing, same-run, "
            "unrelated, gaps or failed; repeatable.",
        ),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail if inconclusive, too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of it, as JSON.")] = False,
    junit: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write a JUnit XML report.")
    ] = None,
    markdown: Annotated[
        str | None, typer.Option(metavar="FILE", help="Append a summary in Markdown.")
    ] = None,
) -> int:
    """Fail if a run is slower than its baselines, or over its budgets.

    The status is 1 for a regression beyond the threshold that noise does not explain, a broken
    budget, or a trace that cannot be judged. Simulated kernels are judged by their cycles, exactly.
    Settings are under [tool.warpforge.check].
    """
    from warpforge._analysis import folders
    from warpforge._analysis.changes import gate, settings
    from warpforge._analysis.changes.problems import Side
    from warpforge._cli import check_reports, check_view

    chosen = settings.load(settings.find() if config is None else config)
    if threshold is not None:
        chosen = dataclasses.replace(
            chosen, threshold=settings.percentage(threshold, "--threshold")
        )
    allowed = chosen.allow + settings.allowances(allow or [], "--allow")
    chosen = dataclasses.replace(chosen, allow=allowed, strict=strict or chosen.strict)
    notes: list[str] = []
    paths = [trace, *folders.expand(baseline or (), notes)]
    with contextlib.ExitStack() as stack:
        sides = [Side(path, stack.enter_context(open_trace(path)), chosen) for path in paths]
        result = gate.judge(sides[0], sides[1:], chosen)
    result = dataclasses.replace(result, notes=[*notes, *result.notes])
    emit(dumped(result.as_json()) if as_json else check_view.text(result))
    if junit is not None:
        _write(junit, check_reports.junit(result), "wb")
    if markdown is not None:
        _write(markdown, check_reports.markdown(result).encode(), "ab")
    return int(not result.passed)
