"""What is kept of a run's simulated kernels to compare it: their cycles, and never their times."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from warpforge._analysis import vortex
from warpforge._analysis.changes import queries
from warpforge._analysis.changes.budgets import Spending
from warpforge._analysis.changes.names import fits
from warpforge._analysis.changes.settings import Budget
from warpforge._store.trace import Trace

Row = dict[str, Any]

_WORK = """
    select kernel_id, ran.name, short_name, span_id, process_id, start_ns, correlation_id, cycles,
        grid_x, grid_y, grid_z, block_x, block_y, block_z, dynamic_shared_bytes
    from kernels as ran join (select kernel_id, cycles from vortex_launches) using (kernel_id)
    where timing = 'simulated'"""
# The first step may set things up, so only the later ones are taken to repeat.
_CELLS = f"""
    with recursive {queries.TESTED},
    steps as (
        select process_id, step, start_ns as from_ns, start_ns + duration_ns as to_ns
        from step_bounds where step > 0 and duration_ns is not null
    )
    select coalesce(name, '') as name, coalesce(short_name, name, '') as short_name,
        {queries.SHAPE_IN_WORDS} as shape,
        coalesce(start_ns <= to_ns, false) as repeats,
        count(*) as launches, count(cycles) as counted, coalesce(sum(cycles), 0)::bigint as cycles,
        coalesce(max(cycles), 0) as most_cycles
    from (select * replace ({{tests_span}} as span_id) from ({{work}})) as work
    left join tests using (span_id)
    asof left join steps on work.process_id = steps.process_id and start_ns >= from_ns
    where not coalesce(is_unwanted, len($1::varchar[]) > 0)
    group by all order by min(start_ns)"""
_STEPS = """
    select coalesce(max(steps), 0) from (
        select count(*) as steps from step_bounds
        where duration_ns is not null
            and process_id in (select process_id from kernels where timing = 'simulated')
        group by process_id
    )"""
_SPANS = """
    select regexp_replace(coalesce(name, ''), '#[0-9]+$', '') as name,
        max(launches) as launches, max(cycles) as cycles
    from vortex_spans group by all"""
_DEVICES = """
    select * exclude (device, name) from vortex_devices
    where device in (select device from kernels where timing = 'simulated') order by all"""
_FAILURES = """
    select coalesce(kernel_name, '') as name, result, count(*) as count,
        arg_min(message, start_ns) as message
    from runtime_calls where action = 'launch' and result <> 0
    group by all order by min(start_ns)"""


class Cell(NamedTuple):
    """The launches of one kernel and shape, in the steps that repeat or outside them."""

    name: str
    short_name: str
    shape: str
    repeats: bool
    launches: float
    counted: float
    cycles: float
    most_cycles: int


def failed_launches(trace: Trace) -> list[Row]:
    return list(trace.sql(_FAILURES).to_pylist()) if vortex.is_used(trace) else []


class Simulated:
    """Of a trace that has such kernels."""

    def __init__(self, trace: Trace, *, has_tests: bool) -> None:
        self._trace, self._has_tests = trace, has_tests
        self.devices: list[Row] = trace.sql(_DEVICES).to_pylist()
        self.is_cut = vortex.is_cut(trace)
        self.steps: int = 0 if has_tests else trace.sql(_STEPS)[0][0].as_py()

    def cells(self, skipped_tests: Sequence[str] = ()) -> list[Cell]:
        query = _CELLS.format(
            work=queries.WORK_OF_TESTS.format(work=_WORK) if self._has_tests else _WORK,
            tests_span=queries.TESTS_SPAN if self._has_tests else "span_id",
        )
        return [Cell(**row) for row in self._trace.sql(query, [list(skipped_tests)]).to_pylist()]

    @functools.cached_property
    def spans(self) -> dict[str, Row]:
        """The most that one span of each name holds."""
        return {row.pop("name"): row for row in self._trace.sql(_SPANS).to_pylist()}

    def _used(self, budget: Budget) -> Iterator[tuple[str, str, dict[str, float]]]:
        if budget.kind == "span":
            spans = {name: row for name, row in self.spans.items() if fits(budget.pattern, name)}
            for measure in ("cycles", "launches"):
                yield measure, "span", {n: r[measure] for n, r in spans.items() if r[measure]}
            return
        cells = [cell for cell in self.cells() if fits(budget.pattern, cell.name, cell.short_name)]
        rising = sorted((cell for cell in cells if cell.counted), key=lambda c: c.most_cycles)
        yield "cycles", "launch", {cell.name: cell.most_cycles for cell in rising}
        if repeated := sum(cell.launches for cell in cells if cell.repeats and self.steps > 1):
            yield "launches", "step", {budget.pattern: repeated / (self.steps - 1)}
        elif cells:
            yield "launches", "run", {budget.pattern: sum(cell.launches for cell in cells)}

    def holds(self, budget: Budget) -> bool:
        """Whether its pattern names any simulated work."""
        return any(values for *_, values in self._used(budget))

    def spending(self, budget: Budget) -> Iterator[Spending]:
        """Cycles are exact, so the worst launch or span counts, and not a typical one."""
        for measure, per, values in self._used(budget):
            if (limit := budget.limits.get(measure)) is not None:
                ranked = sorted(values.items(), key=lambda item: -item[1])
                over = [item for item in ranked if item[1] > limit]
                for name, value in over or ranked[:1]:
                    about = budget.kind, budget.pattern, name, measure, per
                    yield Spending(*about, limit, value, bool(over))
