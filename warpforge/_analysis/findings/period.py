"""The part of a run that findings judge, which leaves out its start-up, and what it holds."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from warpforge._analysis.estimates import has_gaps
from warpforge._analysis.findings import queries
from warpforge._analysis.findings.finding import Finding, Place
from warpforge._analysis.quantities import counted, duration
from warpforge._store.trace import Trace

Row = dict[str, Any]
LEAST_SHARE = 0.05
_SHORTEST_NS = 1_000_000
_FEWEST = 3
# A GPU with less of the busiest one's work holds a metric or a stray context, and is meant to idle.
_LEAST_WORK = 0.02
_SERIALIZED = """
    select 1 from kernels where timing = 'serialized'
        and (backend = 'amd' or process_id in (select process_id from imports)) limit 1"""


class Period:
    """Times are summed over GPUs. Its working tables are in the trace's schema `judged`.

    `whole` is given where `trace` is only a sample of it.
    """

    def __init__(self, trace: Trace, whole: Trace | None = None) -> None:
        self.trace, self.whole = trace, whole or trace
        trace.sql("create schema if not exists judged")
        if whole:
            with trace._database.cursor() as cursor:
                cursor.register("paced", whole.sql(queries.HOST_STEPS))
                cursor.execute("create table judged.steps as from paced")
        else:
            trace.sql("create or replace table judged.steps as from main.steps")
        self._has_gaps = has_gaps(trace)
        if self._has_gaps and self.rows(queries.NO_WHOLE_STEP):
            trace.sql(f"create or replace table judged.steps as {queries.HOST_STEPS}")
        trace.sql(queries.BOUNDS)
        if self._is_chosen and not whole:
            trace.sql(queries.LONE)
        for row in self.rows(queries.FAR_BEHIND) if whole and self.rows(queries.BEHIND) else ():
            trace.sql("update judged.bounds set to_ns = ? where process_id = ?", [*row.values()])
            trace.sql(
                "update judged.steps set elapsed_ns = null where process_id = ?",
                [row["process_id"]],
            )
        trace.sql(queries.GAPS)
        used = self.rows(queries.DEVICES)
        if self._has_gaps:  # From the first work to the last says nothing then.
            busy = {row["device"]: row["busy_ns"] for row in self.rows("from gpu_busy")}
            for row in used:
                row["busy_ns"] = min(row["busy_ns"], busy.get(row["device"], 0))
        least_ns = _LEAST_WORK * max((row["work_ns"] for row in used), default=0)
        self.devices = {row["device"]: row for row in used if row["work_ns"] >= least_ns}
        if spare := [row["device"] for row in used if row["work_ns"] < least_ns]:
            trace.sql("delete from judged.gaps where list_contains(?, device)", [spare])
        self.busy_ns: int = sum(row["busy_ns"] for row in self.devices.values())
        self.total_ns: int = self.busy_ns + sum(row["idle_ns"] for row in self.devices.values())
        self.kinds = {row["kind"] for row in self.rows("select distinct kind from judged.bounds")}
        self._causes = self.rows(
            "select cause, is_short, sum(gaps)::bigint as gaps, sum(idle_ns)::bigint as idle_ns, "
            "max(longest_ns) as longest_ns from judged.gaps group by all"
        )

    def rows(self, query: str, parameters: Sequence[object] | None = None) -> list[Row]:
        return list(self.trace.sql(query, parameters).to_pylist())

    @property
    def _is_chosen(self) -> bool:
        """By `--span` or `--trace-id`, whose words come first."""
        return (self.whole._part or "").startswith(("span ", "trace "))

    @property
    def lacks_requests(self) -> bool:
        """Then nothing is gained by keeping the GPU busier."""
        return bool(2 * self.idle("no_request")["idle_ns"] > self.total_ns)

    @functools.cached_property
    def is_serialized(self) -> bool:
        """Whether a profiler ran all of some process's kernels one at a time, and made the gaps."""
        return bool(self.whole.sql(_SERIALIZED).num_rows)

    @property
    def is_too_short(self) -> bool:
        return self.total_ns < _SHORTEST_NS and not self.lacks_requests

    @property
    def can_be_judged(self) -> bool:
        return not (self.is_too_short or self.lacks_requests or self.is_serialized)

    @property
    def repeats(self) -> bool:
        """Whether it is known to hold only steps or requests, and so no set-up."""
        return "run" not in self.kinds

    @property
    def name(self) -> str:
        """Not "each step" where a few steps stall, as at a checkpoint."""
        if self._is_chosen:
            return "the chosen time"
        is_even = self.steps and (self._steps["stalled_share"] or 0) < LEAST_SHARE
        return "each step" if is_even else "the run"

    @functools.cached_property
    def _steps(self) -> Row:
        return self.rows(queries.STEPS)[0]

    @property
    def _gpus_of_a_step(self) -> float:
        return float(max(len(self.devices) / (self._steps["processes"] or 1), 1))

    @functools.cached_property
    def steps(self) -> float | None:
        """Of all processes together."""
        if self.kinds != {"steps"}:
            return None
        count = self._steps["steps"]
        # The edges of a sample's stretches, and of windows, cut through steps.
        if self.trace is not self.whole or (self._has_gaps and not self._is_chosen):
            count = self.total_ns / (self._steps["pace_ns"] or math.inf) / self._gpus_of_a_step
        return float(count) or None

    @functools.cached_property
    def kernels(self) -> list[Row]:
        return self.rows(queries.KERNELS)

    @functools.cached_property
    def kernel_ns(self) -> int:
        return sum(row["total_ns"] for row in self.kernels)

    @functools.cached_property
    def hardware(self) -> dict[int, Row]:
        return {row["device"]: row for row in self.rows("from devices")}

    @functools.cached_property
    def is_from_pytorch(self) -> bool:
        return bool(self.whole.sql("from imports where format ilike '%pytorch%' limit 1").num_rows)

    @property
    def is_amd(self) -> bool:
        """Then advice names HIP's functions and AMD's tools."""
        return any(self.hardware.get(key, {}).get("backend") == "amd" for key in self.devices)

    def idle(self, cause: str, *, short: bool | None = None) -> Row:
        rows = [r for r in self._causes if r["cause"] == cause and short in (None, r["is_short"])]
        return {
            "gaps": sum(row["gaps"] for row in rows),
            "idle_ns": sum(row["idle_ns"] for row in rows),
            "longest_ns": max((row["longest_ns"] for row in rows), default=0),
        }

    def matters(self, cost_ns: float) -> bool:
        return cost_ns >= LEAST_SHARE * self.total_ns

    def recurs(self, count: int) -> bool:
        """A profile may hold only one or two steps."""
        return count >= min(_FEWEST, 1 if self.kinds == {"part"} else self.steps or _FEWEST)

    def steady_ns(self, condition: str) -> int:
        """The idle time of those gaps, if three quarters of a run with no steps bear it out."""
        rows = self.rows(queries.STEADY.format(f"at_ns is not null and {condition}"))
        return int(rows[0]["idle_ns"] * queries.PARTS) if rows else 0

    def share(self, cost_ns: float) -> str:
        return f"{min(cost_ns / self.total_ns, 1):.0%}"

    def how_long(self, cost_ns: float) -> str:
        if not self.steps:
            return duration(round(cost_ns / len(self.devices)))
        return f"{duration(round(cost_ns / self.steps / self._gpus_of_a_step))} a step"

    def how_often(self, count: int, noun: str, plural: str = "") -> str:
        if not self.steps:
            return counted(count, noun, plural)
        if (each := count / self.steps) < 1.5:
            return f"{counted(count, noun, plural)} in {counted(round(self.steps) or 1, 'step')}"
        return f"{counted(round(each), noun, plural)} a step"

    def places(
        self, blamed: str, parameters: Sequence[object] | None = None
    ) -> list[tuple[Place, int]]:
        """The costliest, from a query that gives `span_id` and `cost_ns`."""
        rows = self.rows(queries.PLACES.format(blamed), parameters)
        costs = [row.pop("cost_ns") for row in rows]
        return [(Place(**row), cost) for row, cost in zip(rows, costs, strict=True)]

    def places_of_gaps(self, condition: str) -> list[tuple[Place, int]]:
        return self.places(f"select span_id, idle_ns as cost_ns from judged.gaps where {condition}")

    def places_of_kernels(
        self, names: Iterable[str], condition: str = "true"
    ) -> list[tuple[Place, int]]:
        blamed = f"""
            select coalesce(capture_span_id, span_id) as span_id, duration_ns as cost_ns
            from kernels left join graph_captures using (process_id, graph_node_id) {queries.INSIDE}
                and list_contains(?, name) and {condition}"""
        return self.places(blamed, [list(names)])

    def finding(
        self,
        kind: str,
        title: str,
        cost_ns: float,
        evidence: Iterable[str],
        advice: str,
        places: Sequence[tuple[Place, int]] = (),
    ) -> Finding:
        """Where several places share the blame, the evidence lists them."""
        several = [
            f"{self.how_long(ns)} {'at' if place.file else 'in'} {place.in_words()}"
            for place, ns in places
            if ns >= cost_ns / 10
        ]
        return Finding(
            kind,
            title,
            round(cost_ns / len(self.devices)),
            min(cost_ns / self.total_ns, 1),
            (*evidence, *(several if len(several) > 1 else ())),
            places[0][0] if places else None,
            advice,
        )


def where(places: Sequence[tuple[Place, int]], cost_ns: float, preposition: str) -> str:
    """The end of a title, which names a place only if that has much of the blame."""
    if not places or places[0][1] < cost_ns / 2:
        return ""
    place, ns = places[0]
    preposition = preposition if place.file or preposition != "at" else "in"
    return f"{', mostly' * (ns < 0.9 * cost_ns)} {preposition} {place.in_words()}"
