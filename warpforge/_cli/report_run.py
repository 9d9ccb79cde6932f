"""The parts of a report about the run: what ran, how it ended, the findings, and what was lost."""

import collections
import datetime
from collections.abc import Iterator
from typing import Any

from warpforge._analysis.losses import abridged, causes
from warpforge._analysis.summary import Summary
from warpforge._analysis.vortex import configuration
from warpforge._cli import summary_services as services
from warpforge._cli import summary_vortex as vortex
from warpforge._cli.report_tables import Column, Row, Table, clipped, table
from warpforge._cli.summary_findings import is_healthy, none_found, sampling
from warpforge._cli.summary_heading import ending_of, leader, origin, program_of, whose
from warpforge._cli.summary_view import _CUDA_ERRORS, process_name
from warpforge._cli.terminal import counted, duration
from warpforge._schema.tables import LOSS_REASONS
from warpforge._store.trace import Trace

_MOST_FINDINGS, _MOST_EVIDENCE, _MOST_LINES = 12, 6, 8
_STARTED = """
select start_ns, git_commit, git_branch from processes
where process_id not in (select process_id from imports where time_origin is distinct from 'epoch')
order by process_id limit 1"""
_LAST_DATE_NS = 4 * 10**18


def _outcome(summary: Summary) -> tuple[str, str]:
    """In words, and whether that is `good` or `bad`."""
    if not summary["processes"]:
        return "Nothing has been recorded", "warn"
    first = leader(summary["processes"])
    others = [row for row in summary["processes"] if row["role"] != "launcher"]
    if first["ending"] == "imported":
        return "Imported", "faint"
    ending = ending_of(first)
    words = whose(first, summary["processes"]) + ending.plain.replace("`", "")
    if first["role"] == "launcher" and first["ending"] == "abrupt" and others:
        return f"{words}; its program: {ending_of(program_of(first, others)).plain}", "bad"
    tone = "bad" if ending.style else "warn" if first["ending"] == "running" else "good"
    return f"{words[0].upper()}{words[1:]} after {duration(first['duration_ns'])}", tone


def _facts(trace: Trace, summary: Summary) -> Iterator[str]:
    if summary["imports"]:
        yield origin(summary["imports"]).removeprefix("imported ")
    names = collections.Counter(row["name"] for row in summary["devices"] if row["name"])
    for name, count in names.most_common(3):
        yield f"{count} × " * (count > 1) + clipped(name, 60)
    yield from map(configuration, summary["vortex"]["devices"][:3] if summary["vortex"] else ())
    programs = [row for row in summary["processes"] if row["role"] != "launcher"]
    if len(programs) > 1:
        ranks = {row["rank"] for row in programs} - {None}
        yield f"{len(programs):,} processes" + f" ({counted(len(ranks), 'rank')})" * bool(ranks)
    if len(hosts := {row["host"] for row in summary["processes"]} - {None}) > 1:
        yield f"{len(hosts):,} hosts"
    for row in trace.sql(_STARTED).to_pylist():
        if 0 < (row["start_ns"] or 0) < _LAST_DATE_NS:
            began = datetime.datetime.fromtimestamp(row["start_ns"] // 10**9, datetime.UTC)
            yield f"{began:%Y-%m-%d %H:%M} UTC"
        if row["git_commit"]:
            yield f"commit {row['git_commit'][:10]}" + f" on {row['git_branch']}" * bool(
                row["git_branch"]
            )


def _alarms(summary: Summary) -> Iterator[tuple[str, str]]:
    """What must be known before any figure is read."""
    if summary["no_kernels"]:
        yield f"No kernels: {summary['no_kernels']}.", "warn"
    for call in summary["failed_calls"][:2]:
        kind = "CUDA error" if (call["name"] or "cu").startswith("cu") else "status"
        meaning = f" ({_CUDA_ERRORS[call['result']]})" if call["result"] in _CUDA_ERRORS else ""
        yield f"{call['name']} failed with {kind} {call['result']}{meaning}.", "bad"
    yield from ((words, "bad") for words in vortex.failures(summary))
    for row in summary["unconfirmed"][:4]:
        launches = counted(row["count"], "launch", "launches")
        where = f", in span {clipped(row['span_name'], 200)}" if row["span_name"] else ""
        yield (
            f"{process_name(summary, row['process_id'])} made {launches} that the GPU never "
            f"confirmed. The oldest is {clipped(row['oldest'], 200)}{where}.",
            "bad",
        )
    if rest := summary["unconfirmed"][4:]:
        yield f"So did {counted(len(rest), 'more process', 'more processes')}.", "bad"


def _finding(finding: Row) -> Row:
    place = finding["place"] or {}
    file, line = place.get("file"), place.get("line")
    source = file and clipped(file[::-1], 160)[::-1] + f":{line}" * bool(line)
    parts = {key: place.get(key) for key in ("code", "module", "span")}
    return finding | parts | {"source": source, "evidence": finding["evidence"][:_MOST_EVIDENCE]}


def _losses(trace: Trace) -> Table:
    columns = [
        Column("Reason", "reason", "code"),
        Column("Count", "count", "count"),
        Column("What happened", "detail", note="meaning"),
    ]
    meanings = {reason: words.replace("`", "") for reason, words in LOSS_REASONS.items()}
    rows = [row | {"meaning": meanings.pop(row["reason"], "")} for row in abridged(causes(trace))]
    return table(columns, rows, "losses", 300_000)


def _processes(summary: Summary) -> Table:
    columns = [
        Column("Process", "process_id", "id"),
        Column("Command", "command", "code"),
        Column("Host", "host"),
        Column("Rank", "rank", "id"),
        Column("Ending", "words"),
        Column("Recorded for", "duration_ns", "time"),
    ]
    rows = [
        row
        | {"words": None if row["ending"] == "imported" else ending_of(row).plain.replace("`", "")}
        for row in summary["processes"]
    ]
    return table(columns, rows if len(rows) > 1 else [], "processes")


def parts(trace: Trace, summary: Summary) -> dict[str, Any]:
    findings = summary["findings"]
    return {
        "command": next((row["command"] for row in summary["processes"]), None),
        "outcome": _outcome(summary),
        "facts": [*_facts(trace, summary)],
        "is_estimated": bool(summary["estimates"]),
        "has_gaps": bool(summary["coverage"] or summary["pauses"]),
        "expired_ns": max((row["expired_ns"] for row in summary["coverage"]), default=0),
        "alarms": [*_alarms(summary)],
        "findings": [*map(_finding, findings[:_MOST_FINDINGS])],
        "more_findings": len(findings[_MOST_FINDINGS:]),
        "none_found": none_found(summary),
        "is_healthy": is_healthy(summary),
        "sampling": sampling(summary),
        "simulator": vortex.simulator_words(summary),
        "unmeasured": [
            line.plain for line in (*services.left_out(summary), *services.clocks(summary))
        ],
        "samples": [
            line.plain.replace("--json", "`warpforge summary --json`")
            for line in services.sampled_devices(summary["device_samples"], _MOST_LINES)
        ],
        "losses": _losses(trace),
        "loss_reasons": len(summary["losses"]),
        "processes": _processes(summary),
    }
