"""Reads DuckDB's SQL into a tree in which each column names its source, and finds types in it.

DuckDB itself checks the query and gives the types, on tables with no rows.
"""

import copy
import functools
import re
from collections.abc import Callable, Iterator

import duckdb
import pyarrow as pa
import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.resolver import Resolver
from sqlglot.optimizer.scope import traverse_scope
from sqlglot.schema import MappingSchema

from warpforge._errors import WarpForgeError
from warpforge._spark import times
from warpforge._spark.refusal import refusal

_ANONYMOUS_AGGREGATES = {"geomean", "mad", "mean"}
_NAMED = exp.Alias, exp.Column, exp.Star, exp.Query


def walk_here(node: exp.Expr) -> Iterator[exp.Expr]:
    """Not into subqueries."""
    return node.walk(prune=lambda each: isinstance(each, exp.Query))


def is_aggregate(node: exp.Expr) -> bool:
    if isinstance(node, exp.Anonymous):
        return node.name.lower() in _ANONYMOUS_AGGREGATES
    return isinstance(node, exp.AggFunc)


def aggregates(node: exp.Expr) -> bool:
    """Whether it has an aggregate that is not a window's function."""
    for each in filter(is_aggregate, walk_here(node)):
        while isinstance(each.parent, exp.Filter | exp.IgnoreNulls | exp.WithinGroup):
            each = each.parent
        if not (isinstance(each.parent, exp.Window) and each.arg_key == "this"):
            return True
    return False


def has(node: exp.Expr, *kinds: type[exp.Expr]) -> bool:
    return any(isinstance(each, kinds) for each in walk_here(node))


def _inline_windows(select: exp.Select) -> None:
    named: dict[str, exp.Expr] = {}

    def inherit(window: exp.Expr) -> None:
        if base := named.get(window.alias):
            for part in ("partition_by", "order", "spec"):
                if not window.args.get(part):
                    window.set(part, base.copy().args.get(part))
            window.set("alias", None)

    for definition in select.args.get("windows") or []:
        inherit(definition)
        named[definition.name] = definition
    select.set("windows", None)
    for window in list(select.find_all(exp.Window)):
        if window.parent_select is select:
            inherit(window)


def _name_results(select: exp.Select) -> None:
    """sqlglot would call `x::text` x, and `order by x` would then mean the text."""
    for each in list(select.expressions):
        if each.output_name and not isinstance(each.unnest(), _NAMED):
            each.replace(exp.alias_(each.copy(), each.sql("duckdb").lower(), quoted=True))


def _spell_out_groups(select: exp.Select) -> None:
    group = select.args.get("group")
    if group and group.args.get("all"):
        keys = [
            each.unalias().copy()
            for each in select.expressions
            if has(each, exp.Column) and not aggregates(each) and not has(each, exp.Window)
        ]
        if not keys and not any(map(aggregates, select.expressions)):
            raise refusal(group, "there is nothing to group by")
        select.set("group", exp.Group(expressions=keys) if keys else None)


def _resolve_aliases(select: exp.Select, resolver: Resolver) -> None:
    """sqlglot leaves a name bare where it may be an alias. DuckDB's rules decide here."""
    group = select.args.get("group")
    for name in ("having", "qualify", "order", "distinct"):
        if not (clause := select.args.get(name)):
            continue
        for column in list(walk_here(clause)):
            if not isinstance(column, exp.Column) or column.table:
                continue
            meant = {each.unalias() for each in select.expressions if each.alias == column.name}
            table = resolver.get_table(column)
            own = exp.column(column.name, table) if table else None
            if name == "having":
                inside = column.find_ancestor(exp.AggFunc, exp.Filter, exp.Having) is not clause
                alias_first = not inside and not (group and own in group.expressions)
            else:
                whole = column.parent
                while isinstance(whole, exp.Paren):
                    whole = whole.parent
                alias_first = whole is not None and (whole.parent is clause and name != "qualify")
            if own and not (meant and alias_first):
                column.replace(own)
            elif len(meant) == 1 and (alias_first or column.name not in resolver.all_columns):
                column.replace(exp.paren(meant.pop()))
            else:
                raise refusal(column, "several columns have that name")


class Binder:
    def __init__(self, schema_of: Callable[[str], pa.Schema]) -> None:
        """`schema_of` raises for a name that is no table or view."""
        self._schema_of = schema_of
        self._columns: dict[str, object] = {}
        self._types: dict[str, list[str]] = {}
        self._values: dict[str, tuple[str, str | None]] = {}  # So that `now()` stands still.
        self._database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "enable_external_access": False,
                "threads": 1,
            }
        )

    def close(self) -> None:
        self._database.close()

    def bind(self, sql: str) -> tuple[exp.Query, pa.Schema]:
        """The tree, in which a table or view has `meta["stored"]`, and the result's schema."""
        try:
            statements = self._database.extract_statements(sql)
            if not statements:
                raise WarpForgeError("bad SQL: the query is empty")
            if len(statements) > 1 or statements[0].type != duckdb.StatementType.SELECT:
                raise refusal("this SQL", "it is not one `select`")
            tree = self._parse(sql)
            for name in stored_names(tree):
                self._create(name)
            result = self._database.sql(sql)
            types = result.limit(0).to_arrow_table().schema.types  # It renames a repeated column.
            return self._qualify(tree), pa.schema(zip(result.columns, types, strict=True))
        except duckdb.Error as error:
            message = " ".join(str(error).partition("\n\nLINE ")[0].split())
            raise WarpForgeError(f"bad SQL: {message}") from error
        except sqlglot.errors.SqlglotError as error:
            why = re.sub(r"\.? Line:? \d+, Col.*", "", str(error), flags=re.DOTALL)
            raise refusal(f"this query ({why})") from error

    def _parse(self, sql: str) -> exp.Query:
        tree = next(each for each in sqlglot.parse(sql, "duckdb") if each)
        if not isinstance(tree, exp.Query):
            raise refusal(tree, "it is not a `select`")
        normalize_identifiers(tree, dialect="duckdb")
        for node in tree.find_all(exp.Columns, exp.Pivot, exp.Summarize, exp.Lateral, exp.Unnest):
            raise refusal(node)
        for table in tree.find_all(exp.Table):
            if not isinstance(table.this, exp.Identifier) or table.db:
                raise refusal(table, "only the fleet's tables and views can be read")
        for start in list(tree.find_all(exp.From)):  # Where `from a join b` has no `select`.
            if start.parent and (joins := start.this.args.get("joins")):
                start.this.set("joins", None)
                start.parent.set("joins", [*joins, *(start.parent.args.get("joins") or [])])
        for clause in tree.find_all(exp.With):
            if clause.recursive:
                raise refusal("`with recursive`")
        for scope in traverse_scope(tree):
            for table in scope.tables:
                table.meta["stored"] = table.name not in scope.cte_sources
        return tree

    def _create(self, name: str) -> None:
        if name not in self._columns:
            schema = self._schema_of(name)
            self._database.from_arrow(pa.Table.from_batches([], schema)).create(name)
            self._columns[name] = dict.fromkeys(schema.names, "unknown")

    def _qualify(self, tree: exp.Query) -> exp.Query:
        schema = MappingSchema(self._columns, dialect="duckdb")
        for select in tree.find_all(exp.Select):
            _inline_windows(select)
        for select in reversed(list(tree.find_all(exp.Select))):
            _name_results(select)
        as_of = [j for j in tree.find_all(exp.Join) if j.method == "ASOF" and j.args.get("using")]
        tree = qualify(tree, dialect="duckdb", schema=schema, quote_identifiers=False)
        for join in as_of:  # sqlglot has made an equality of the last column too.
            last = list(join.args["on"].find_all(exp.EQ, bfs=False))[-1]
            last.replace(exp.GTE(this=last.this, expression=last.expression))
        for scope in traverse_scope(tree):
            if isinstance(select := scope.expression, exp.Select):  # type: ignore[assignment]
                _spell_out_groups(select)
                _resolve_aliases(select, Resolver(scope, schema))
        return tree

    def type_of(self, node: exp.Expr) -> str:
        """As DuckDB names it, without a decimal's digits."""
        select = node.parent_select
        assert select is not None
        probe = exp.Select(expressions=[node.copy()])
        kept = ("from_", "joins", "group") if aggregates(node) else ("from_", "joins")
        for name in kept:
            probe.set(name, copy.deepcopy(select.args.get(name)))
        return self._types_at(select, probe)[0]

    @functools.cached_property
    def _volatile(self) -> set[str]:
        query = "select function_name from duckdb_functions() where stability = 'VOLATILE'"
        return {name for (name,) in self._database.execute(query).fetchall()}

    def value_of(self, node: exp.Expr) -> tuple[str, str | None] | None:
        """The type and text of what is the same in every row. A time's text is its nanoseconds."""
        if node.find(exp.Column, exp.Query, exp.Window) or any(map(is_aggregate, node.walk())):
            return None
        sql = node.sql("duckdb", comments=False)
        if self._volatile.intersection(re.findall(r"\w+", sql.lower())):
            return None
        if sql not in self._values:
            try:
                kind = str(self._database.sql(f"select {sql}").types[0])
                value = f"epoch_ns({sql})" if kind in times.TYPES else f"({sql})"
                self._values[sql] = (
                    kind,
                    self._database.sql(f"select {value}::text").fetchall()[0][0],
                )
            except duckdb.Error:
                return None
        return self._values[sql]

    def types_of(self, query: exp.Expr) -> list[str]:
        """Of its columns."""
        return self._types_at(query.parent or query, query)

    def _types_at(self, place: exp.Expr, query: exp.Expr) -> list[str]:
        sql = query.sql("duckdb", identify=True, comments=False)
        around: exp.Expr | None = place
        while around is not None:  # Each `with` that it can see, from the innermost.
            visible = around.ctes if isinstance(around, exp.Query) else []
            if isinstance(around, exp.CTE) and around.parent and around.parent.parent:
                visible, around = around.parent.expressions[: around.index], around.parent.parent
            if visible:
                for cte in visible:
                    if "sql" not in cte.meta:
                        cte.meta["sql"] = cte.sql("duckdb", identify=True, comments=False)
                sql = f"with {', '.join(cte.meta['sql'] for cte in visible)} from ({sql})"
            around = around.parent
        if sql not in self._types:
            try:
                types = self._database.sql(sql).types
            except duckdb.Error as error:
                raise refusal(query, "its types depend on an outer query") from error
            self._types[sql] = [re.sub(r'\(.*\)|"', "", str(each).upper()) for each in types]
        return self._types[sql]


def stored_names(tree: exp.Expr) -> list[str]:
    return sorted({table.name for table in tree.find_all(exp.Table) if table.meta.get("stored")})
