"""`warpforge inspect`."""

import contextlib
import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from warpforge._cli import inspect_salt as salt
from warpforge._cli.arguments import TracePath, open_trace
from warpforge._cli.inspect_counters import counter_lines
from warpforge._cli.inspect_origins import origin_lines
from warpforge._cli.inspect_samples import sample_lines
from warpforge._cli.terminal import console, counted, duration, plain, size
from warpforge._schema.block_units import unit_name

Row = dict[str, Any]
Lines = Iterator[tuple[str, str]]  # A label, and what is said under it.


def _launch(kernel: Row) -> Lines:
    """An imported file may give any part of this, or none."""
    grid, block = (
        "x".join(str(kernel[f"{part}_{axis}"] or 1) for axis in "xyz").removesuffix("x1x1")
        for part in ("grid", "block")
    )
    blocks = f"{grid} block{'s' * (grid != '1')}" if kernel["grid_x"] else ""
    if kernel["block_x"]:
        blocks = f"{blocks or 'blocks'} of {block} {'thread' if str(block) == '1' else 'threads'}"
    words = [blocks] if blocks else []
    if kernel["registers_per_thread"]:
        words.append(f"{kernel['registers_per_thread']} registers")
    if words and kernel["shared_bytes"] is not None:
        words.append(f"{size(kernel['shared_bytes'])} shared")
    if words:
        yield "Launch", ", ".join(words)


def _operation(operation: Row | None) -> Lines:
    if operation:
        words = f"{operation['name']} {operation['shape']}"
        words += f" {operation['dtype']}" * (operation["dtype"] != "float32")
        words += f", {operation['tier']}"
        prefix = "kernels_" if operation["kernels_ns"] else ""
        if operation[f"{prefix}gb_per_s"] is not None:
            words += f": {operation[f'{prefix}tflop_per_s']:.3g} TFLOP/s"
            words += f", {operation[f'{prefix}gb_per_s']:,.0f} GB/s"
            words += "" if prefix else " between events"
        yield "Operation", words


def _time(time: Row, runs: Row, timing: str | None) -> Lines:
    words = "unknown" if time["raw_ns"] is None else duration(time["raw_ns"])
    if timing == "serialized" and time["raw_ns"] is not None:
        words += ", serialised for counting" if time["counted"] else ", run alone under a profiler"
    if time["corrected_ns"] is not None:
        words += f" raw, {duration(time['corrected_ns'])} corrected for salt"
    yield "Time", words
    ordinary = runs["count"] - runs["counted"]
    if runs["count"] > 1 and runs["min_ns"] is not None:
        spread = f"{duration(runs['min_ns'])} to {duration(runs['max_ns'])}"
        words = f"{counted(ordinary or runs['count'], 'run')} of this name take {spread}"
        if ordinary == 1:
            words = f"1 run of this name takes {duration(runs['min_ns'])}"
        if runs["counted"]:
            words += (
                f", leaving out {runs['counted']:,} counted" if ordinary else ", all serialised"
            )
        yield "", words


def _more(found: Row) -> str | None:
    """How to learn what this run does not tell."""
    if found["phases"] or found["sites"]:
        return salt.next_level(found)
    operation = found["operation"] or {}
    if found["time"]["salt"] in ("timing", "trace"):
        return "this run's salt is not in the trace"
    if operation.get("tier") == "production":
        return "the production tier has no salt: use Tier.OPTIMIZED_OBSERVABLE with Salt.TIMING"
    if operation:
        return "run it inside `with gpu.instrumentation(warpforge.Salt.TIMING):` for its phases"
    if found["variants"]:
        return (
            "this launch was not chosen for salt: give the kernel's name for one that was, "
            "or record more with `--launches N`"
        )
    if found["counters"]:
        return "--json has each metric's formula and counters" if found["metrics"] else None
    if found["sampling"] and found["kernel"]["backend"] == "nvidia":
        return "`warpforge run --counters balanced` adds its counters"
    counting = "`warpforge run --counters` or `warpforge profile` counts any kernel"
    if found["refusal"]:
        return f"with its source, mark it with the salt header; {counting}"
    if found["kernel"]["backend"] != "nvidia":
        return f"it has no salt; {counting}"
    return (
        "it has no salt: `warpforge run --salt timing` gives Triton's and torch.compile's kernels "
        f"some, and the salt header does for CUDA C++; {counting}"
    )


def _losses(losses: list[Row]) -> Lines:
    from warpforge._analysis.losses import abridged

    for row in abridged(losses):
        if row["reason"] == "replay_overlap":
            replays = counted(row["count"], "replay") if row["count"] else "replays"
            yield "Warning", f"{replays} may have changed the program's results: {row['detail']}"
            continue
        is_whole = row["reason"].startswith(("counters_", "uncounted_")) and not row["count"]
        amount = "" if is_whole else f"{row['count'] or 'some'}: "
        yield "Trace lost", f"{amount}{row['detail']}"


def _lines(found: Row) -> Lines:
    from warpforge._cli.inspect_vortex import vortex_lines

    if found["kernel"] is None:
        yield from sample_lines(found)
        yield from _losses(found["losses"])
        return
    unit = unit_name(found["kernel"]["architecture"])
    yield from _operation(found["operation"])
    yield from _launch(found["kernel"])
    if found["kernel"]["timing"] != "simulated":
        yield from _time(found["time"], found["runs"], found["kernel"]["timing"])
    if found["vortex"]:
        yield from vortex_lines(found["vortex"], found["kernel"]["timing"])
        return
    yield from salt.cost_lines(found, unit)
    yield from origin_lines(found["origins"])
    yield from salt.measured_lines(found, unit)
    yield from counter_lines(found)
    yield from sample_lines(found)
    yield from salt.finding_lines(found, unit)
    yield from _losses(found["losses"])
    if more := _more(found):
        yield "More", more
    if others := found["other_matches"]:
        names = counted(len(others), "other name")
        yield "Also", f"matches {names} with less time, which --json lists"


def inspect(
    trace: TracePath,
    kernel: Annotated[
        str | None, typer.Argument(metavar="[KERNEL]", help="A name, part of one, or a kernel_id.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of it, as JSON.")] = False,
    unsalted: Annotated[
        str | None,
        typer.Option(
            metavar="TRACE", help="A run of the program with no salt, to measure its cost by."
        ),
    ] = None,
) -> None:
    """Say why one kernel is slow, from its salt, counters and PC samples.

    KERNEL is a name, part of one, or a `kernel_id`; by default, what has the most PC samples, or
    else the most time, with salted kernels first. Of a name's runs, it shows a typical measured
    one. Times come from launches that were not counted, and counters from one of the same shape
    that was. PC samples are those of all its launches, and KERNEL can name a sampled device
    function too. With `run --torch` or a PyTorch profile, it says which operators and lines
    launched it. The JSON is one object: `kernel`, `function`, `runs`, `operation`, `time`,
    `salted_launch`, `cost`, `refusal`, `balance`, `counted`, `sampling`, `vortex` (its cycles,
    stalls and cache hits, with each core's), and the lists `phases`,
    `regions`, `sites`, `variants`, `metrics`, `counters`, `stalls`, `lines`, `instructions`,
    `findings`, `located` (their source lines), `origins`, `losses` and `other_matches`.
    """
    from warpforge._analysis.inspection import inspect_kernel

    with (
        open_trace(trace) as opened,
        contextlib.nullcontext() if unsalted is None else open_trace(unsalted) as plain_run,
    ):
        found = inspect_kernel(opened, kernel, plain_run)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    about, out = found["kernel"], console()
    if about is None:
        title = plain(found["function"] or "(no name)", "bold")
        out.print(title, plain(" sampled, with no launch", "dim"))
    else:
        where = f" on {about['chip']}" if about["chip"] else ""
        title = plain(about["short_name"] or "(no name)", "bold")
        out.print(title, plain(f" kernel {about['kernel_id']}{where}", "dim"))
    heading = ""
    for label, words in _lines(found):
        heading = label or heading
        said = plain(words.rstrip(), "bold" if heading == "Look at" else "")
        out.print(plain(f"{label:<11}", "cyan"), said, soft_wrap=True)
