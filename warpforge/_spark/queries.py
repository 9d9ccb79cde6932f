"""A bound query in Spark's SQL.

A view is written for one trace. With `per_run`, each of its relations gets the column `RUN`, which
every join, group and window then takes as one more key.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable

from sqlglot import exp

from warpforge._spark import aggregates
from warpforge._spark.as_of import as_of
from warpforge._spark.binding import Binder, has, is_aggregate
from warpforge._spark.binding import aggregates as has_aggregate
from warpforge._spark.refusal import only, refusal
from warpforge._spark.scalars import scalar
from warpforge._spark.spelling import name

RUN = "_run"
_NEVER_NULL = ("process_id", "kernel_id")  # Where the views look them up.
_OPERATORS = {exp.Union: "union", exp.Intersect: "intersect", exp.Except: "except"}


class Translator:
    def __init__(self, binder: Binder, relation: Callable[[exp.Table], str], per_run: bool) -> None:
        self.binder, self.relation, self.per_run = binder, relation, per_run
        self.numbers = itertools.count()

    def query(self, node: exp.Expr, *, with_ctes: bool = True) -> str:
        if isinstance(node, exp.Subquery):
            only(node, "this", "alias")
            return self.query(node.this)
        if isinstance(node, exp.Select):
            body = _Select(self, node).sql()
        elif isinstance(node, exp.SetOperation):
            body = self._combined(node)
        else:
            raise refusal(node)
        for clause in ("limit", "offset"):
            if part := node.args.get(clause):
                only(part, "expression")
                if self.per_run or not part.expression.is_int:
                    raise refusal(part)
                body += f" {clause} {part.expression.name}"
        if node.ctes and with_ctes:
            ctes = (f"{name(cte.alias)} as ({self.query(cte.this)})" for cte in node.ctes)
            return f"with {', '.join(ctes)} {body}"
        return body

    def _check_types(self, node: exp.SetOperation) -> None:
        """Given both, DuckDB makes text of the numbers, and Spark numbers of the text."""
        kinds: defaultdict[str | int, set[str]] = defaultdict(set)
        for side in (node.left, node.right):
            for index, kind in enumerate(self.binder.types_of(side)):
                kinds[_names(side)[index] if node.args.get("by_name") else index].add(kind)
        if any("VARCHAR" in each and each - {"VARCHAR", "NULL"} for each in kinds.values()):
            raise refusal(node, "a column is text on one side only")

    def _combined(self, node: exp.SetOperation) -> str:
        only(node, "this", "expression", "distinct", "by_name", "with_", "order", "limit", "offset")
        sides = [f"({self.query(side)})" for side in (node.left, node.right)]
        names = _names(node)
        if not self.per_run:
            self._check_types(node)
        if node.args.get("by_name"):
            for index, side in enumerate((node.left, node.right)):
                values = [name(each) if each in _names(side) else "null" for each in names]
                columns = [
                    f"{value} as {name(each)}" for value, each in zip(values, names, strict=True)
                ]
                sides[index] = (
                    f"(select {', '.join(columns + [RUN] * self.per_run)} from {sides[index]})"
                )
        left = node.left
        if isinstance(node, exp.Intersect) and isinstance(left, exp.Union | exp.Except):
            raise refusal("`intersect` after another set operation", "it needs parentheses")
        operator = _OPERATORS[type(node)] + ("" if node.args.get("distinct") else " all")
        body = f" {operator} ".join(sides)
        if (order := node.args.get("order")) and not self.per_run:
            keys = []
            for key in order.expressions:
                by = names[int(key.name) - 1] if key.this.is_int else key.name
                if isinstance(key.this, exp.Var):
                    keys += [aggregates.sort_key(name(each), key) for each in names]
                elif key.this.is_int or isinstance(key.this, exp.Column):
                    keys.append(aggregates.sort_key(name(by), key))
                else:
                    raise refusal(key)
            body += f" order by {', '.join(keys)}"
        return body


def _names(node: exp.Expr) -> list[str]:
    node = node.unnest()
    if not isinstance(node, exp.SetOperation):
        return [each.alias_or_name for each in node.expressions]
    right = _names(node.right) if node.args.get("by_name") else []
    return (left := _names(node.left)) + [each for each in right if each not in left]


def _is_only_tested(node: exp.Expr) -> bool:
    """Whether null would do just what false does."""
    parent = node.parent
    if isinstance(parent, exp.Paren | exp.And | exp.Or):
        return _is_only_tested(parent)
    return isinstance(parent, exp.Where) or (
        isinstance(parent, exp.Is) and parent.expression == exp.true()
    )


class _Select:
    """Spark has no `qualify`, and no window inside another. So a `select` is written in layers:
    first all that needs no window, then the windows by depth, and last the result.
    """

    def __init__(self, translator: Translator, node: exp.Select) -> None:
        only(
            node,
            *("expressions", "distinct", "from_", "joins", "where", "group", "having", "qualify"),
            *("order", "limit", "offset", "with_"),
        )
        self._translator, self._node, self._per_run = translator, node, translator.per_run
        self._layers: list[dict[str, str]] = [{}]
        self._above = False  # Whether what is being written comes after the first layer.
        self._look_ups: dict[str, str] = {}
        self._run = ""
        # Such a `select` gives one row for each run, even for a run that gives it none.
        self._is_total = (
            self._per_run
            and not node.args.get("group")
            and any(map(has_aggregate, node.expressions))
        )

    def type_of(self, node: exp.Expr) -> str:
        return self._translator.binder.type_of(node)

    def value_of(self, node: exp.Expr) -> tuple[str, str | None] | None:
        return self._translator.binder.value_of(node)

    def window(self, call: str) -> str:
        return self._named(call, 1 + max(map(int, re.findall(r"\b_l(\d)_\d", call)), default=0))

    def _named(self, value: str, depth: int) -> str:
        self._layers += [{} for _ in range(depth + 1 - len(self._layers))]
        layer = self._layers[depth]
        return layer.setdefault(value, f"_l{depth}_{len(layer)}")

    def _below(self, node: exp.Expr) -> str:
        above, self._above = self._above, False
        value = self.write(node)
        self._above = above
        return value

    def write(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Window):
            return aggregates.window(self, node, [self._named(self._run, 0)] if self._run else [])
        if self._above and self._is_total and has_aggregate(node):
            if not is_aggregate(node) and not isinstance(node, exp.Filter):
                return scalar(self, node)
            total = self._named(self._below(node), 0)
            counts = isinstance(node.this if isinstance(node, exp.Filter) else node, exp.Count)
            return f"coalesce({total}, 0)" if counts else total
        if self._above and not has(node, exp.Window):
            value = self._below(node)
            varies = has(node, exp.Column, exp.Query) or has_aggregate(node)
            return self._named(value, 0) if varies else value
        if isinstance(node, exp.Column) and node.table and isinstance(node.this, exp.Identifier):
            return f"{name(node.table)}.{name(node.name)}"
        if is_aggregate(node) or isinstance(node, exp.Filter | exp.WithinGroup):
            return aggregates.aggregate(self, node)
        if isinstance(node, exp.IgnoreNulls) and isinstance(node.this, exp.AnyValue):
            return self.write(node.this)
        if isinstance(node, exp.In):
            only(node, "this", "expressions", "query")
            if node.args.get("query"):
                return self._membership(node)
        if isinstance(node, exp.Subquery | exp.Exists) and not self._per_run:
            word = "exists " if isinstance(node, exp.Exists) else ""
            return f"({word}({self._translator.query(node.this)}))"
        return scalar(self, node)

    def _membership(self, node: exp.In) -> str:
        """As joins. Outside a `where`, Spark's own `in` gives false for null."""
        query, value = self._translator.query(node.args["query"]), self.write(node.this)
        around = node.parent
        around = around.parent if isinstance(around, exp.Not) else around
        while isinstance(around, exp.And | exp.Paren):
            around = around.parent
        if isinstance(around, exp.Where) and not self._per_run:
            return f"({value} in ({query}))"
        if (
            self._above
            or has_aggregate(node.this)
            or node.find_ancestor(exp.Join, exp.Select) is not self._node
        ):
            raise refusal(node)
        column, run = name(_names(node.args["query"])[0]), RUN if self._per_run else "0"

        def look_up(rows: str, condition: str) -> str:
            join = f"left join ({rows}) as \0 on \0.run = {self._run or 0} and {condition}"
            return self._look_ups.setdefault(join, f"_in{len(self._look_ups)}")

        match = look_up(
            f"select distinct {run} as run, {column} as v from ({query})", f"\0.v = {value}"
        )
        found = f"({match}.v is not null)"
        if _is_only_tested(node) or (self._per_run and node.this.name in _NEVER_NULL):
            return found
        nulls = f"select {run} as run, bool_or({column} is null) as v from ({query}) group by {run}"
        any_null = look_up(nulls, "true") + ".v"
        unknown = f"{any_null} or ({any_null} is not null and {value} is null)"
        return f"case when {found} then true when {unknown} then null else false end"

    def _source(self, node: exp.Expr) -> str:
        alias = node.args.get("alias")
        columns = ", ".join(name(each.name) for each in alias.columns) if alias else ""
        named = f" as {name(node.alias)}" + (columns and f"({columns})") if node.alias else ""
        if isinstance(node, exp.Table):
            only(node, "this", "alias")
            return self._translator.relation(node) + named
        if isinstance(node, exp.Values) and not self._per_run:
            rows = (", ".join(map(self.write, row.expressions)) for row in node.expressions)
            return f"(values ({'), ('.join(rows)})){named}"
        return f"({self._translator.query(node)}){named}"

    def _sources(self) -> str:
        if not self._node.args.get("from_"):
            if self._per_run:
                raise refusal(self._node)
            return "(select 1)"
        first = self._node.args["from_"].this
        sql, visible = self._source(first), [name(first.alias)]
        self._run = f"{visible[0]}.{RUN}" if self._per_run else ""
        for join in self._node.args.get("joins") or []:
            only(join, "this", "on", "side", "kind", "method")
            alias, on = name(join.this.alias), join.args.get("on")
            if join.method == "ASOF":
                runs = [(self._run, f"{alias}.{RUN}")] * self._per_run
                sql = as_of(self, join, sql, visible, self._source(join.this), runs)
            elif join.method and not (join.method == "NATURAL" and on):
                raise refusal(join)
            else:
                tests = [self.write(on) if on else "true"]
                tests += [f"{self._run} = {alias}.{RUN}"] * self._per_run
                how = "" if join.kind == "CROSS" else f"{join.side} {join.kind}"
                sql += f" {how} join {self._source(join.this)} on {' and '.join(tests)}"
            if self._per_run and join.side in ("RIGHT", "FULL"):
                self._run = f"coalesce({self._run}, {alias}.{RUN})"
            if join.kind not in ("SEMI", "ANTI"):
                visible.append(alias)
        return sql

    def _group_key(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple):
            if self._per_run:
                raise refusal(node)
            word = {"groupingsets": "grouping sets", "tuple": ""}.get(node.key, node.key)
            return f"{word}({', '.join(map(self._group_key, node.expressions))})"
        inside_set = isinstance(node.parent, exp.GroupingSets)
        return f"({self.write(node)})" if inside_set else self.write(node)

    def _filters(self) -> str:
        node, sql = self._node, ""
        if where := node.args.get("where"):
            sql += f" where {self.write(where.this)}"
        if group := node.args.get("group"):
            only(group, "expressions", "rollup", "cube", "grouping_sets")
            keys = [*map(self._group_key, group.iter_expressions()), *[self._run] * self._per_run]
            sql += f" group by {', '.join(keys)}"
        elif self._is_total:
            only(node, "expressions", "from_", "joins", "where", "with_")
            sql += f" group by {self._run}"
        if having := node.args.get("having"):
            sql += f" having {self.write(having.this)}"
        return sql

    def _sort_keys(self, values: list[str]) -> list[tuple[str, exp.Expr]]:
        keys: list[tuple[str, exp.Expr]] = []
        for key in order.expressions if (order := self._node.args.get("order")) else []:
            if isinstance(key.this, exp.Var) and key.name.lower() == "all":
                keys += [(value, key) for value in values]
            else:
                keys.append(
                    (values[int(key.name) - 1] if key.this.is_int else self.write(key.this), key)
                )
        return keys

    def sql(self) -> str:
        node = self._node
        sources, filters = self._sources(), self._filters()
        distinct, qualify = node.args.get("distinct"), node.args.get("qualify")
        one_of = distinct and distinct.args.get("on")
        self._above = bool(qualify or one_of or self._is_total or node.args.get("order")) or any(
            has(each, exp.Window) for each in node.expressions
        )
        values = [self.write(each.unalias()) for each in node.expressions]
        keys, names = self._sort_keys(values), [name(each) for each in _names(node)]
        order = ", ".join(aggregates.sort_key(*key) for key in keys)
        if self._per_run:
            values.append(self._named(self._run, 0) if self._above else self._run)
            names.append(RUN)
        test = self.write(qualify.this) if qualify else ""
        if one_of:
            if qualify or any(each.is_int for each in one_of.expressions):
                raise refusal(node.args["distinct"])
            by = ", ".join([*map(self.write, one_of.expressions), *values[-1:] * self._per_run])
            test = (
                self.window(f"row_number() over (partition by {by} order by {order or 0})") + " = 1"
            )
        for join, alias in self._look_ups.items():
            sources += " " + join.replace("\0", alias)
        columns = ", ".join(f"{value} as {each}" for value, each in zip(values, names, strict=True))
        if not self._above:
            return f"select {'distinct ' if distinct else ''}{columns} from {sources}{filters}"
        layers = [[f"{value} as {each}" for value, each in layer.items()] for layer in self._layers]
        sql = f"select {', '.join(layers[0]) or 1} from {sources}{filters}"
        if self._is_total:
            run = values[-1]
            sql = (
                f"select * from (select {RUN} as {run} from _runs) left join ({sql}) using ({run})"
            )
        for layer in filter(None, layers[1:]):
            sql = f"select *, {', '.join(layer)} from ({sql})"
        sql = f"select {columns} from ({sql})" + (test and f" where {test}")
        if distinct and not one_of:
            if any(value not in values for value, _ in keys):
                raise refusal(node.args["order"], "it is not among the distinct columns")
            sql += f" group by {', '.join(values)}"
        return sql + (f" order by {order}" if order and not self._per_run else "")
