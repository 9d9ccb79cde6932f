"""`warpforge summary`."""

import json
from typing import Annotated

import typer

from warpforge._cli import arguments
from warpforge._cli.arguments import TracePath, open_part
from warpforge._cli.terminal import command_line, console, plain


def summary(
    trace: TracePath,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of it, as JSON.")] = False,
    start: arguments.Start = None,
    end: arguments.End = None,
    span: arguments.SpanChoice = None,
    trace_id: arguments.TraceId = None,
    exact: arguments.Exact = False,
) -> None:
    """Say what is worth mending, where the time went, and what was lost.

    The JSON is one object: `trace`, `part` (what was chosen, or null), `findings`, `judged` (the
    time that they judge), `idle_causes` (in that time), `steps`, `requests`, `flop_utilization`,
    `time_split`, `no_kernels` (why there are none, or null), and the lists `processes`, `devices`,
    `kernels`, `spans`, `copies`, `losses`, `unconfirmed`, `failed_calls`, `pauses`, `clocks`,
    `salt_refusals` and `device_samples`; of gaps, `coverage`, `partial_spans` (how many) and
    `estimates` (for a sampled run, or null: all else is as seen); of counting, `counted` (what the
    times leave out, or null) and `has_kernel_counters`; of PC sampling, `samples` and `hot_lines`
    (the 20 hottest); of Vortex, `vortex` (null, or its `devices`, `kernels`, `spans`,
    `allocations`, `failures`, `is_cut`: a simulated kernel has cycles there, and no time in
    `kernels`); and of an import, `imports`, `totals` and `run_counters`.
    """
    from warpforge._analysis.summary import summarise
    from warpforge._cli.summary_view import next_query, summary_view

    with open_part(trace, start, end, span, trace_id) as opened:
        found = summarise(opened, exact=exact)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    out = console()
    out.print(summary_view(found, trace, rows=6))
    query = next_query(found)
    step = f'{command_line("query", trace)} "{query}"' if query else command_line("doctor")
    out.print(plain(f"Next: {step}", "dim"), soft_wrap=True)
