"""All that Spark must define, in order, to answer one query. Making this starts no Spark."""

import contextlib
import functools
import re
from collections import Counter
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa
from sqlglot import exp

from warpforge._errors import WarpForgeError
from warpforge._schema.tables import TABLES, views
from warpforge._spark.binding import Binder, stored_names
from warpforge._spark.queries import RUN, Translator
from warpforge._spark.refusal import refusal
from warpforge._spark.spelling import name
from warpforge._store.arrays import arrow_schema
from warpforge._store.fleet.catalogue import PARTITION_COLUMNS
from warpforge._store.relations import Relations

# The tests hold each of these equal to DuckDB's. With any view come all that it reads.
VIEWS = (
    "counted_launches",
    "coverage",
    "device_windows",
    "kernel_classes",
    "kernel_times",
    "kernel_totals",
    "launched_work",
    "observation",
    "pauses",
    "salt_costs",
    "step_bounds",
    "steps",
    "stragglers",
    "vortex_kernels",
    "vortex_launches",
)
# The process of a view's row, and so its host, from the first of these columns that it has.
_PROCESS_FROM = {"process_id": "v.process_id", "kernel_id": "shiftright(v.kernel_id, 38)"}


@dataclass(frozen=True)
class Step:
    name: str
    sql: str


@dataclass
class Plan:
    sql: str = ""
    schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    named: list[str] = field(default_factory=list)  # The tables and views in the query itself.
    tables: dict[str, list[str]] = field(default_factory=dict)  # The columns to read of each.
    view_tables: dict[str, list[str]] = field(default_factory=dict)  # Known as _v_NAME.
    steps: list[Step] = field(default_factory=list)
    kept: set[str] = field(default_factory=set)  # Steps whose rows are worth working out once.


def with_partitions(schema: pa.Schema) -> pa.Schema:
    added = [(each, pa.string()) for each in PARTITION_COLUMNS if each not in schema.names]
    return pa.schema([*schema, *added])


def _words(tree: exp.Expr) -> set[str]:
    return {column.name for column in tree.find_all(exp.Column)}


def _check_orders(tree: exp.Query) -> None:
    """DuckDB keeps the order of a subquery's rows where it can, and Spark drops it."""
    for order in tree.find_all(exp.Order):
        inner = order.parent
        if not isinstance(inner, exp.Query) or inner is tree or inner.args.get("limit"):
            continue
        distinct = inner.args.get("distinct")
        is_ordered = tree.args.get("order") and not any(
            query.args.get("limit") and not query.args.get("order")
            for query in tree.find_all(exp.Query)
        )
        if not is_ordered and not (distinct and distinct.args.get("on")):
            raise refusal(order, "Spark keeps only the outermost order")


class _Planner:
    def __init__(self, runs: pa.Schema | None, cleanup: contextlib.ExitStack) -> None:
        self._runs, self._plan = runs, Plan()
        self._views = {view.name: view for view in views()}
        self._database = cleanup.enter_context(duckdb.connect(config={"threads": 1}))
        self._relations = Relations()
        self._schema = functools.cache(self._own_schema)
        self._of_a_trace = cleanup.enter_context(contextlib.closing(Binder(self._schema)))
        self._of_the_user = cleanup.enter_context(contextlib.closing(Binder(self._user_schema)))
        self._view_words: set[str] = set()
        self._uses: Counter[str] = Counter()

    def _own_schema(self, relation: str) -> pa.Schema:
        def create(cursor: duckdb.DuckDBPyConnection, table: str) -> None:
            cursor.from_arrow(pa.Table.from_batches([], arrow_schema(table))).create(table)

        if relation in TABLES:
            return arrow_schema(relation)
        self._relations.prepare(self._database, relation, create)
        return self._database.sql(f"from {relation} limit 0").to_arrow_table().schema

    def _user_schema(self, relation: str) -> pa.Schema:
        if relation == "runs" and self._runs is not None:
            return self._runs
        if relation in self._views and relation not in VIEWS:
            raise WarpForgeError(
                f"Spark lacks the view {relation!r}: use --engine duckdb. "
                f"It has every table, and {', '.join(VIEWS)}"
            )
        if relation not in (*TABLES, *VIEWS):
            names = [*["runs"] * (self._runs is not None), *TABLES, *VIEWS]
            raise WarpForgeError(f"bad SQL: no table {relation!r}: there are {', '.join(names)}")
        schema = self._schema(relation)
        return schema if self._runs is None else with_partitions(schema)

    def _define(self, relation: str) -> str:
        """A table or view as views see it: with `RUN`, and without the fleet's columns."""
        defined = f"_v_{relation}"
        self._uses[defined] += 1
        if relation in TABLES:
            self._plan.view_tables[relation] = []
        elif self._uses[defined] == 1:
            query = self._views[relation].query
            tree, schema = self._of_a_trace.bind(query)
            # Not the tree's columns: there, each `*` has become all of them.
            self._view_words |= {*re.findall(r"\w+", re.sub(r"--.*", "", query)), *schema.names}
            outer = {cte.alias for cte in tree.ctes}

            def resolve(table: exp.Table) -> str:
                if table.meta["stored"]:
                    return self._define(table.name)
                self._uses[f"{defined}__{table.name}"] += 1
                return f"{defined}__{table.name}" if table.name in outer else table.name

            translator = Translator(self._of_a_trace, resolve, per_run=True)
            for cte in tree.ctes:
                self._plan.steps.append(Step(f"{defined}__{cte.alias}", translator.query(cte.this)))
            self._plan.steps.append(Step(defined, translator.query(tree, with_ctes=False)))
        return defined

    def _show(self, view: str) -> None:
        """Under its own name, with the fleet's columns."""
        own = self._schema(view).names
        columns, source = [f"v.{name(each)}" for each in own], f"{self._define(view)} as v"
        if self._runs is not None:
            source += f" join _runs as r using ({RUN})"
            added = {"run": "r.run", "commit": "r.commit", "host": "r.only_host"}
            if process := next((sql for key, sql in _PROCESS_FROM.items() if key in own), None):
                source += (
                    f" left join _hosts as h on h.{RUN} = r.{RUN} and h.process_id = {process}"
                )
                added["host"] = "coalesce(r.only_host, h.host)"
            columns += [f"{added[each]} as {name(each)}" for each in added if each not in own]
        self._plan.steps.append(Step(view, f"select {', '.join(columns)} from {source}"))

    def plan(self, sql: str) -> Plan:
        plan = self._plan
        tree, plan.schema = self._of_the_user.bind(sql)
        _check_orders(tree)
        plan.sql = Translator(self._of_the_user, lambda it: name(it.name), False).query(tree)
        plan.named, words = stored_names(tree), _words(tree)
        for relation in plan.named:
            if relation in TABLES:
                columns = self._user_schema(relation).names
                plan.tables[relation] = [each for each in columns if each in words]
            elif relation in VIEWS:
                self._show(relation)
        for table, columns in plan.view_tables.items():
            columns += [each for each in self._schema(table).names if each in self._view_words]
        plan.kept = {step.name for step in plan.steps if self._uses[step.name] > 1}
        return plan


def plan(sql: str, runs: pa.Schema | None) -> Plan:
    """`runs` is the schema of that table, or None for one trace, which has no fleet's columns."""
    with contextlib.ExitStack() as cleanup:
        return _Planner(runs, cleanup).plan(sql)
