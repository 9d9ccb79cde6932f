"""What a writer says about itself: rows of `processes`, `devices`, `windows` and `losses`."""

import json
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from warpforge._journal.columns import Events
from warpforge._journal.contexts import parse_traceparent
from warpforge._journal.masking import mask
from warpforge._schema.events import ENVIRONMENT, UNKNOWN_ORDINAL

Row = dict[str, Any]
_LAST = slice(-1, None)


def _variables(process: Row) -> dict[str, str]:
    lines = (process.get("facts") or "").split("\0")
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def _rank(variables: dict[str, str], column: str) -> int | None:
    values = (variables.get(name, "") for name in ENVIRONMENT[column])
    return next((int(value) for value in values if re.fullmatch(r"[0-9]{1,9}", value)), None)


def _traceparent(variables: dict[str, str], name: str) -> str | None:
    context = parse_traceparent(variables.get(name))
    return context and context.traceparent()


def _command_line(command: str) -> str:
    """Masked here too, for the journals of versions that did not."""
    return shlex.join(mask(command.encode()).decode().removesuffix("\0").split("\0"))


@dataclass
class Facts:
    """The latest of each. It holds only what JSON can, as it is part of a checkpoint."""

    epoch_offset: int | None = None
    writer_id: str | None = None
    last_seen: int = 0
    process: Row = field(default_factory=dict)
    end: Row = field(default_factory=dict)
    devices: dict[str, Row] = field(default_factory=dict)
    open_windows: dict[str, Row] = field(default_factory=dict)
    bad_timestamps: int = 0
    unconfirmed: int = 0
    has_device_work: bool = False
    events: int = 0
    stray_salt: int = 0
    unrecorded_blocks: int = 0
    unrecorded_requests: int = 0
    # As it first described itself: a program changes TRACEPARENT to hand it to a child.
    first_variables: dict[str, str] | None = None

    def update(self, events: Events) -> dict[str, list[Row]]:
        """Take in a chunk, and return the rows that it has made final."""
        for row in events.rows("segment", _LAST):
            high, low = row["writer_high"] % (1 << 64), row["writer_low"] % (1 << 64)
            self.writer_id = f"{high:016x}{low:016x}"
        if self.first_variables is None and (first := next(events.rows("process"), None)):
            self.first_variables = _variables(first)
        self.process = next(events.rows("process", _LAST), self.process)
        self.end = next(events.rows("end", _LAST), self.end)
        for kind, records in events.records.items():
            if kind != "seal" and "time" in records.arrays and len(records):
                self.last_seen = max(self.last_seen, int(records["time"].max()))
        self.has_device_work |= bool(len(events["kernel"]) or len(events["copy"]))
        self.unrecorded_blocks += int(events["salt_reading"]["unrecorded_blocks"].sum())
        self.unrecorded_requests += int(events["salt_reading"]["unrecorded_requests"].sum())
        self.devices |= {str(row["device"]): row for row in events.rows("device") if row["claimed"]}
        self.open_windows |= {str(row["window"]): row for row in events.rows("window_begin")}
        windows = [
            self._window(begin, end["time"], closed=True)
            for end in events.rows("window_end")
            if (begin := self.open_windows.pop(str(end["window"]), None))
        ]
        losses = [
            row | {"count": None if row["count"] < 0 else row["count"], "time_ns": self._at(row)}
            for row in events.rows("loss")
        ]
        return {"windows": windows, "losses": losses}

    def _salt_losses(self, stray: int) -> list[Row]:
        totals = (
            ("salt_lost", stray, "the salt of these launches found no kernel, or never came whole"),
            ("salt_overflow", self.unrecorded_blocks, "blocks of large grids left no salt"),
            ("salt_overflow", self.unrecorded_requests, "requests came to sites that had no room"),
        )
        return [{"reason": r, "count": count, "detail": d} for r, count, d in totals if count]

    def closing_rows(
        self, *, alive: bool, unconfirmed: int, waiting_salt: int = 0
    ) -> dict[str, list[Row]]:
        """The rows that more events could still change."""
        alive = alive or self.end.get("ending") == "running"  # As a dump ends a live writer.
        losses = self._salt_losses(self.stray_salt + (0 if alive else waiting_salt))
        if self.bad_timestamps:
            detail = "these kernels or copies have no usable time (see `logs` for forced flushes)"
            losses.append(
                {"reason": "bad_timestamps", "count": self.bad_timestamps, "detail": detail}
            )
        # While the writer lives, its waiting launches are merely in flight.
        unconfirmed = self.unconfirmed + (0 if alive else unconfirmed)
        # A profiler that was asked only for calls has lost nothing.
        if unconfirmed and (self.has_device_work or self.end.get("ending") != "imported"):
            detail = "no device record arrived for these launches"
            losses.append(
                {"reason": "unconfirmed_launches", "count": unconfirmed, "detail": detail}
            )
        if not alive and not self.end:
            detail = f"pid {self.process.get('pid', '?')} ended with no goodbye"
            if self.open_windows:
                detail += ", so its last device records may be missing"
            time_ns = self._at({"time": self.last_seen})
            losses.append({"reason": "abrupt_end", "detail": detail, "time_ns": time_ns})
        host = self.process.get("host")
        return {
            "processes": [self._process(alive=alive)],
            "devices": [
                {name: value for name, value in row.items() if value or name == "device"}
                | {"name": row["device_name"], "host": host}
                | {"ordinal": None if row["ordinal"] == UNKNOWN_ORDINAL else row["ordinal"]}
                for row in self.devices.values()
            ],
            "windows": [
                self._window(begin, self.last_seen, closed=False)
                for begin in self.open_windows.values()
            ],
            "losses": losses,
        }

    def _at(self, row: Row) -> int | None:
        known = self.epoch_offset is not None and row.get("time")
        return row["time"] + self.epoch_offset if known else None

    def _window(self, begin: Row, end: int, *, closed: bool) -> Row:
        times = {"start_ns": self._at(begin), "duration_ns": end - begin["time"]}
        return times | {"closed": closed, "observer": begin["observer"]}

    def _process(self, *, alive: bool) -> Row:
        process = self.process
        variables = _variables(process)
        ci = {name: variables[name] for name in ENVIRONMENT["ci"] if name in variables}
        ending = self.end.get("ending") or ("running" if alive else "abrupt")
        status = self.end["status"] if self.end.get("status", -1) != -1 else None
        command = process.get("command")
        # A live export puts the run's own context in TRACEPARENT, and notes what was there.
        inherited = "outer_traceparent" if "run_traceparent" in variables else "TRACEPARENT"
        return process | {
            "command": command and _command_line(command),
            **{name: _rank(variables, name) for name in ("rank", "local_rank", "world_size")},
            "start_ns": self._at(process),
            "duration_ns": self.last_seen - process["time"] if process.get("time") else None,
            **{name: process.get(name) or None for name in ("pid", "parent_pid")},
            "ending": ending,
            "exit_code": status if ending == "exited" else None,
            "signal": status if ending == "signal" else None,
            "git_commit": variables.get("git_commit"),
            "git_branch": variables.get("git_branch"),
            "ci": json.dumps(ci) if ci else None,
            "writer_id": self.writer_id,
            "run_writer_id": variables.get("run_writer_id"),
            "traceparent": _traceparent(self.first_variables or {}, inherited),
            "run_traceparent": _traceparent(variables, "run_traceparent"),
        }
