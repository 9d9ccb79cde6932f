"""Evaluates the catalogue of metrics into the schema `evaluated`, for two views and a roofline.

Kernels and totals with the same device and the same counters are of one *sort*. Formulas are chosen
in Python once for each sort, and DuckDB applies them.
"""

import ast
import functools
import re
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from warpforge._schema.formulas import Chooser, Formula, known_counters, label_and_unit, written
from warpforge._schema.metrics import (
    INPUTS,
    LOADS,
    METRICS,
    VENDORS,
    data_sheet,
    named_kinds,
    names_in,
    precisions,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_COLUMNS = {  # The inputs that differ from kernel to kernel.
    "counters.pass_ns": "pass_ns",
    "kernels.duration_ns": "kernel_ns",
    "totals.total_ns": "total_ns",
    "operations.flops": "flops",
    "operations.moved_bytes": "moved_bytes",
    "operations.kernels_ns": "kernels_ns",
}
_OPERATORS = {ast.Add: "{} + {}", ast.Sub: "{} - {}", ast.Mult: "{} * {}"}
_OPERATORS |= {ast.Div: "{} / nullif({}, 0)"}
# `least` and `greatest` skip nulls.
_FUNCTIONS = {
    "min": "least({0}, {1}) + 0 * ({0} + {1})",
    "max": "greatest({0}, {1}) + 0 * ({0} + {1})",
}

_COUNTERS = """
create view evaluated.counters as
select counters.* replace (coalesce(totals.name || ':' || counters.name, counters.name) as name)
from main.counters
left join (from totals where list_contains({kinds}, kind)) as totals using (total_id)
where kernel_id is not null or total_id is not null  -- The rest are samples of a whole device.
"""
_OWNERS = """
create table evaluated.owners as
with counted as (
    select kernel_id, total_id, avg(pass_ns) filter (pass_ns > 0) as pass_ns {pivot}
    from evaluated.counters join evaluated.names on counters.name = names.name
    where isfinite(value) and (names.unit is null or names.unit = counters.unit)
    group by kernel_id, total_id
),
called as (
    select
        arg_max(kernel_id, (coalesce(kernels.duration_ns, 0), -kernel_id)) as kernel_id,
        any_value(flops) as flops,
        any_value(moved_bytes) as moved_bytes,
        if(
            bool_and(kernels.duration_ns is not null and timing is distinct from 'simulated'),
            nullif(sum(kernels.duration_ns), 0),
            null
        ) as kernels_ns
    from kernels join operations using (operation_id)
    where error is null
    group by operation_id
),
owners as (
    select
        * exclude (process_id, device),
        coalesce(ran.process_id, summed.process_id) as process_id,
        coalesce(ran.device, summed.device) as device
    from counted
    full join called using (kernel_id)
    left join (
        select kernel_id, process_id, device,
            if(timing = 'simulated', null, nullif(duration_ns, 0)) as kernel_ns
        from kernels
    ) as ran using (kernel_id)
    left join (
        select total_id, process_id, device, kind, count, nullif(total_ns, 0) as total_ns
        from totals
    ) as summed using (total_id)
    where kernel_id is not null or total_id is not null
)
select *, concat(device, ' ', process_id, ' ', {has}) as sort from owners
"""
_DEVICES = """
select device, architecture, name, compute_units, (
    select max(value) from ceilings
    where ceilings.device = devices.device and name = 'dram' and unit = 'byte/s' and isfinite(value)
)
from devices
"""
_FACTS = """
select device, process_id, 'facts.' || lower(name) as input, max(try_cast(value as integer))
from facts where list_contains({inputs}, input) group by all
"""
_FORMULAS = """
create table evaluated.formulas (
    formula_id integer, metric varchar, position integer, unit varchar, is_amount boolean,
    formula varchar, counters varchar[], note varchar, weighted_by varchar, is_partial boolean
)
"""
_RESULTS = """
create view evaluated.results as
select * from (
    select
        kernel_id, total_id, process_id, device, kind, formula_id,
        if(kernel_id is null, count, 1) as kernels,
        coalesce(kernel_ns, pass_ns, total_ns)::double as time_ns,
        (case formula_id {values} end)::double as value,
        (case formula_id {weights} end)::double as weight
    from evaluated.owners join evaluated.choices using (sort)
) join evaluated.formulas using (formula_id)
-- A partial count of 0 says nothing: the work may all be of the kinds left out.
where isfinite(value) and not (is_partial and value = 0)
"""
# What counters alone say of each kernel or total, with a column for each quantity.
_READINGS = """
create view evaluated.readings as
select kernel_id, total_id, {columns} from evaluated.owners join evaluated.kinds using (sort)
"""
PEAKS = ("dram", "fp64", "fp32")
READINGS = ("time_ns", "flops", "dram_bytes", "l2_bytes", "memory_bandwidth", *LOADS)
READINGS += tuple(f"peak_{name}" for name in PEAKS)
_STATED_UNIT = re.compile(r" ?\((%|[mk]?j)\)$")
Constants = tuple[tuple[str, float], ...]


def _literal(value: object) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return "null" if value is None else str(value)


def _insert(database: "DuckDBPyConnection", table: str, rows: list[tuple[Any, ...]]) -> None:
    """As text, since binding parameters imports pandas."""
    if rows:
        values = ", ".join(f"({', '.join(map(_literal, row))})" for row in rows)
        database.execute(f"insert into evaluated.{table} values {values}")


def _counters(database: "DuckDBPyConnection") -> dict[str, str]:
    """Fill `names`. Gives the catalogue's counters that the trace has, and its word for each."""
    known = defaultdict(list)
    for counter in dict.fromkeys(c for v in (None, *VENDORS) for c in known_counters(v)):
        label, unit = label_and_unit(counter)
        known[label.lower()].append((counter, unit))
    found: dict[str, str] = {}
    rows = set()
    database.execute(_COUNTERS.format(kinds=_literal(named_kinds())))
    query = "select distinct name, unit from evaluated.counters where name <> '' order by all"
    for name, unit in database.execute(query).fetchall():
        for counter, wanted_unit in known.get(_STATED_UNIT.sub("", name.lower()), ()):
            if wanted_unit in (None, unit):
                found.setdefault(counter, name)
                rows.add((name, wanted_unit, list(found).index(counter)))
    database.execute("create table evaluated.names (name varchar, unit varchar, place integer)")
    _insert(database, "names", list(rows))
    return found


class _Plan:
    """The formulas that a trace needs, each once."""

    def __init__(self, counters: dict[str, str]) -> None:
        self._counters = counters
        self._places = {counter: place for place, counter in enumerate(counters)}
        self.columns = _COLUMNS | {name: f"value_{place}" for name, place in self._places.items()}
        self.formulas: dict[tuple[Any, ...], int] = {}
        self.choose = functools.cache(self._choose)
        self.readings: dict[tuple[str, ...], int] = {}
        self.read = functools.cache(self._read)

    def _available(self, has: str, constants: Constants) -> frozenset[str]:
        present = [name for name, bit in zip(self.columns, has, strict=True) if bit == "1"]
        return frozenset([*present, *dict(constants)])

    def _read(self, architecture: str | None, has: str, constants: Constants) -> int:
        counted = (n for n in self._available(has, constants) if not n.startswith("operations."))
        chooser = Chooser(architecture, frozenset(counted))
        found = [*map(chooser.formula, READINGS), *map(chooser.flops_of, precisions())]
        row = [_sql(f.tree, self._columns(f, dict(constants))) if f else "null" for f in found]
        flops = chooser.formula("flops")
        row.append("1" if flops and flops.is_partial else "0")
        return self.readings.setdefault(tuple(row), len(self.readings))

    def _choose(self, architecture: str | None, has: str, constants: Constants) -> list[int]:
        chooser = Chooser(architecture, self._available(has, constants))
        found = ((metric, chooser.formula(metric)) for metric in METRICS)
        rows = (self._row(metric, each, dict(constants)) for metric, each in found if each)
        return [self.formulas.setdefault(row, len(self.formulas)) for row in rows]

    def _columns(self, formula: Formula, constants: dict[str, float]) -> dict[str, str]:
        counters = dict.fromkeys(name for name in names_in(formula.tree) if name not in INPUTS)
        times = ", ".join(f"pass_{self._places[counter]}" for counter in counters)
        sql = self.columns | {name: repr(value) for name, value in constants.items()}
        if times:
            sql["counters.pass_ns"] = f"coalesce(list_avg([{times}]), pass_ns)"
        return sql

    def _row(self, metric: str, formula: Formula, constants: dict[str, float]) -> tuple[Any, ...]:
        names = list(dict.fromkeys(names_in(formula.tree)))
        counters = [name for name in names if name not in INPUTS]
        sql = self._columns(formula, constants)
        values = ", ".join(f"{name} = {constants[name]:g}" for name in names if name in constants)
        return (
            _sql(formula.tree, sql),
            _sql(formula.weight, sql) if formula.weight else "null",
            metric,
            list(METRICS).index(metric),
            METRICS[metric].unit,
            METRICS[metric].amount,
            written(formula.tree) + (f", where {values}" if values else ""),
            tuple(self._counters[counter] for counter in counters),
            " ".join(formula.notes) or None,
            written(formula.weight) if formula.weight else None,
            formula.is_partial,
        )


def _sql(node: ast.expr, columns: dict[str, str]) -> str:
    if isinstance(node, ast.BinOp):
        operands = _sql(node.left, columns), _sql(node.right, columns)
        return f"({_OPERATORS[type(node.op)].format(*operands)})"
    if isinstance(node, ast.Call):
        arguments = (_sql(argument, columns) for argument in node.args)
        return f"({_FUNCTIONS[ast.unparse(node.func)].format(*arguments)})"
    return f"{columns[node.id] if isinstance(node, ast.Name) else ast.unparse(node)}::double"


def _sorts(database: "DuckDBPyConnection") -> list[tuple[str, str | None, Constants]]:
    """Each sort, its architecture, and the inputs that are its device's."""
    devices = {row[0]: row[1:] for row in database.execute(_DEVICES).fetchall()}
    facts: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)
    query = _FACTS.format(inputs=_literal(list(INPUTS)))
    for device, process_id, name, value in database.execute(query).fetchall():
        facts[("process", process_id) if device is None else ("device", device)][name] = value
    query = "select distinct sort, device, process_id from evaluated.owners order by all"
    sorts = []
    for sort, device, process_id in database.execute(query).fetchall():
        architecture, name, compute_units, ceiling = devices.get(device, (None,) * 4)
        product = data_sheet(name, compute_units)
        inputs = facts["process", process_id] | facts["device", device]
        inputs |= {"devices.compute_units": compute_units, "ceilings.dram": ceiling}
        inputs |= {"data_sheet.dram": product.gb_per_s * 1e9} if product else {}
        known = tuple((key, value) for key, value in inputs.items() if (value or 0) > 0)
        sorts.append((sort, architecture, known))
    return sorts


def _create_readings(
    database: "DuckDBPyConnection", plan: _Plan, sorts: list[tuple[str, str | None, Constants]]
) -> None:
    kinds = [(sort, plan.read(chip, sort.rpartition(" ")[2], known)) for sort, chip, known in sorts]
    database.execute("create table evaluated.kinds (sort varchar, reading integer)")
    _insert(database, "kinds", kinds)
    columns = []
    for at, name in enumerate([*READINGS, *precisions(), "are_flops_partial"]):
        cases = " ".join(f"when {number} then {row[at]}" for row, number in plan.readings.items())
        value = f"(case reading {cases or 'when 0 then null'} end)::double"
        columns.append(f"if({value} between 0 and 1e30, {value}, null) as {name}")
    database.execute(_READINGS.format(columns=", ".join(columns)))


def evaluate(database: "DuckDBPyConnection") -> None:
    """Make `evaluated.results`, a row for each metric of each kernel or total, and `readings`."""
    database.execute("drop schema if exists evaluated cascade; create schema evaluated")
    counters = _counters(database)
    plan = _Plan(counters)
    pivot = "".join(
        f", max(if(place = {place}, value, null)) as value_{place}"
        f", max(if(place = {place} and pass_ns > 0, pass_ns, null)) as pass_{place}"
        for place in range(len(counters))
    )
    has = ", ".join(f"if({column} is null, '0', '1')" for column in plan.columns.values())
    database.execute(_OWNERS.format(pivot=pivot, has=has))
    sorts = _sorts(database)
    _create_readings(database, plan, sorts)
    choices = [
        (sort, formula_id)
        for sort, architecture, constants in sorts
        for formula_id in plan.choose(architecture, sort.rpartition(" ")[2], constants)
    ]
    database.execute("create table evaluated.choices (sort varchar, formula_id integer)")
    database.execute(_FORMULAS)
    _insert(database, "choices", choices)
    _insert(database, "formulas", [(number, *row[2:]) for row, number in plan.formulas.items()])
    values, weights = (
        " ".join(f"when {number} then {row[at]}" for row, number in plan.formulas.items())
        or "when 0 then null"
        for at in (0, 1)
    )
    database.execute(_RESULTS.format(values=values, weights=weights))
