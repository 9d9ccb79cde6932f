"""From a trace to the sums that are compared."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from warpforge._analysis.changes import queries
from warpforge._analysis.changes.estimate import Blocks
from warpforge._analysis.changes.runs import (
    BLOCKS,
    OUTSIDE,
    Cells,
    Run,
    Shape,
    Spans,
    by_block,
)
from warpforge._analysis.changes.settings import Settings
from warpforge._store.trace import Trace


@dataclass(frozen=True)
class Plan:
    """What must be the same for all the runs that are compared."""

    by_steps: bool
    skipped_tests: tuple[str, ...] = ()


def _unpacked(column: pa.ChunkedArray, width: int) -> tuple[Any, Any]:
    """For lists of cells of so many numbers: the row of each cell, and the columns."""
    lists = column.combine_chunks()
    sizes = np.diff(np.from_dlpack(lists.offsets))
    numbers = np.from_dlpack(lists.flatten().flatten()) if len(lists) else np.zeros(0)
    return np.repeat(np.arange(len(lists)), sizes), numbers.reshape(-1, width).T


class Reader:
    def __init__(self, trace: Trace, settings: Settings, *, is_cut: bool = False) -> None:
        """`is_cut` says that the trace was narrowed to end at a time, maybe within a step."""
        self.trace = trace
        [there] = trace.sql(queries.OUTLINE.format()).to_pylist()
        # Of times. Simulated kernels have none, and beside them the CPU's do not count.
        self.has_simulated = bool(there["simulated"])
        sources = ("gpu", "totals") if self.has_simulated else ("gpu", "totals", "cpu")
        self.source = next((name for name in sources if there[name]), None)
        self.tests = frozenset[str](there["tests"] or ())
        self.whole_tests = self.tests.difference(there["cut_tests"] or ())
        self._communication: list[str] = there["communication"] or []
        names = [[name or "" for name in pair.values()] for pair in there["names"] or ()]
        self._ignored = [pair[0] for pair in names if settings.ignores(*pair)]
        self._excused = [pair[0] for pair in names if settings.excuses(*pair)]
        self._has_spans = bool(there["spans"])
        self.own_salt: list[str] = there["own_salt"] or []  # Levels, in the program's own kernels.
        self.is_corrected = bool(there["calibrations"] or self.own_salt)
        facts = {
            "has_uncounted": there["counted"] < there["gpu"],
            "on_cpu": self.source == "cpu",
            "is_whole": trace._part is None,
            "time": "coalesce(corrected_ns, raw_ns)" if self.is_corrected else "duration_ns",
            "corrections": "join kernel_times using (kernel_id)" * self.is_corrected,
        }
        self._work, self._disturbances = (
            queries.WORK.format(**facts),
            queries.DISTURBANCES.format(**facts),
        )
        if self.tests:
            self._work = queries.WORK_OF_TESTS.format(work=self._work)
        wanted = "greatest(n // 10, 1)" if settings.warm_up is None else settings.warm_up
        self._warm_up = f"least({wanted}, n - 1)"
        self._steps_query = queries.STEPS.format(warm_up=self._warm_up, is_cut=is_cut, **facts)
        self._runs: dict[Plan, Run] = {}

    @functools.cached_property
    def _steps(self) -> str:
        """Three queries need them."""
        self.trace.sql(f"create or replace table chosen_steps as {self._steps_query}")
        return "from chosen_steps"

    @functools.cached_property
    def step_count(self) -> int:
        """Steps within tests, or around a lesser part of the work, do not stand for the run."""
        if self.tests or not self._has_spans or self.source in (None, "totals"):
            return 0
        each = f"select count(*) as n from ({self._steps}) group by process_id"
        most = self.trace.sql(f"select max(n) from ({each} having max(block) >= 0)")[0][0].as_py()
        if not most:
            return 0
        run = self.read(Plan(by_steps=True))
        return int(most) if run.per_launch.top.sum() > run.outside_ns else 0

    def read(self, plan: Plan) -> Run:
        if plan not in self._runs:
            self._runs[plan] = self._read(plan)
        return self._runs[plan]

    def _read(self, plan: Plan) -> Run:
        sql = self.trace.sql
        if self.source == "totals":
            table = sql(queries.TOTALS)
        elif plan.by_steps:
            table = sql(
                queries.CELLS.format(
                    placed=queries.IN_STEPS.format(work=self._work, steps=self._steps)
                )
            )
        else:
            span = queries.TESTS_SPAN if self.tests else "span_id"
            placed = queries.IN_ORDER.format(
                work=self._work, warm_up=self._warm_up, tests_span=span
            )
            table = sql(queries.CELLS.format(placed=placed), [list(plan.skipped_tests)])
        described = table.select(["name", "short_name", "launch", "is_host_timed"]).to_pylist()
        communication = set(self._communication)
        shapes = [Shape(**row, is_communication=row["name"] in communication) for row in described]
        rows, (*keys, launches, timed, time_ns) = _unpacked(table["cells"], 6)
        blocks, bins, ranks = (key.astype(np.int64) for key in keys)
        # The workers of a test session are dealt other tests each time.
        cells = Cells(rows, blocks, bins, launches, timed, time_ns, None if self.tests else ranks)
        uncounted = "from totals where kind = 'kernel' and count is null limit 1"
        run = Run(
            shapes,
            cells,
            spans=self._spans(plan) if self._has_spans else Spans(),
            has_counts=self.source != "totals" or not sql(uncounted).num_rows,
        )
        return self._with_steps(run) if plan.by_steps else run

    def _with_steps(self, run: Run) -> Run:
        sums = np.zeros((3, BLOCKS))
        query = queries.STEP_SUMS.format(steps=self._steps, disturbances=self._disturbances)
        for row in self.trace.sql(query).to_pylist():
            sums[:, row["block"]] = row["steps"], row["time_ns"], row["periods"]
        ignored = {*self._excused, *self._communication}
        counts = np.array([shape.name not in ignored for shape in run.shapes], bool)
        outside = run.cells.time_ns[(run.cells.block == OUTSIDE) & counts[run.cells.shape]].sum()
        periods = Blocks(sums[1:2], sums[2:3])
        return dataclasses.replace(run, steps=sums[0], periods=periods, outside_ns=float(outside))

    def _spans(self, plan: Plan) -> Spans:
        kept = f"({self._steps}) where block >= 0" if plan.by_steps else "spans where false"
        query = queries.SPANS.format(
            work=self._work,
            firsts=f"select process_id, min(start_ns) as first_ns from {kept} group by 1",
            step_spans=f"select span_id from {kept}",
            disturbances=self._disturbances,
            warm_up=f"if(has_steps, 0, {self._warm_up})",
        )
        names = [list(plan.skipped_tests), self._ignored, self._excused, self._communication]
        table = self.trace.sql(query, names)
        rows, (blocks, *sums) = _unpacked(table["cells"], 6)
        matrices = (by_block(rows, blocks.astype(np.int64), one, table.num_rows) for one in sums)
        return Spans(table["title"].to_pylist(), table["is_outermost"].to_pylist(), *matrices)


def common_plan(readers: Sequence[Reader], settings: Settings) -> Plan:
    """A test that only some runs took to its end must not count as a change of its kernels."""
    every = frozenset[str]().union(*(reader.tests for reader in readers))
    shared = every.intersection(*(reader.whole_tests for reader in readers))
    skipped = [test for test in every if (shared and test not in shared) or settings.ignores(test)]
    steps = [reader.step_count for reader in readers]
    return Plan(min(steps) > 0 and max(steps) > 1, tuple(sorted(skipped)))
