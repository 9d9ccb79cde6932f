"""The table `runs`, which only a fleet has."""

import pyarrow as pa

from warpforge._store.fleet.catalogue import Catalogue, Row, Run

RUNS = "runs"
SCHEMA = pa.schema(
    {
        "run": pa.string(),
        "commit": pa.string(),
        "host": pa.string(),
        "branch": pa.string(),
        "command": pa.string(),
        "start_ns": pa.int64(),
        "duration_ns": pa.int64(),
        "is_running": pa.bool_(),
        "hosts": pa.int32(),
        "ranks": pa.int32(),
        "losses": pa.int64(),
        "sampled_share": pa.float64(),
        "error": pa.string(),
    }
)


def _row(run: Run) -> Row:
    processes = run.processes
    timed = [process for process in processes if process["start_ns"] is not None]
    start_ns = min((process["start_ns"] for process in timed), default=None)
    lengths = (p["start_ns"] - start_ns + (p["duration_ns"] or 0) for p in timed)
    shares = {row["sampled_share"] for row in run.rows("steering", ["sampled_share"])}
    return {
        "run": run.name,
        "commit": run.commit,
        "host": run.only_host,
        "branch": run.branch,
        "command": next(filter(None, (process["command"] for process in processes)), None),
        "start_ns": start_ns,
        "duration_ns": max((length for length in lengths if length < 1 << 63), default=None),
        "is_running": any(process["ending"] == "running" for process in processes),
        "hosts": len({process["host"] for process in processes} - {None}),
        "ranks": len({process["rank"] for process in processes} - {None}),
        "losses": len(run.rows("losses", ["reason"])),
        "sampled_share": min(shares - {None}, default=1.0),
    }


def runs_table(catalogue: Catalogue) -> pa.Table:
    """A run that was left out has a row too, with its `error`."""
    rows = catalogue.map(_row, catalogue.runs)
    rows += [{"run": run.name, "error": run.error} for run in catalogue.unreadable]
    return pa.Table.from_pylist(sorted(rows, key=lambda row: row["run"]), SCHEMA)
