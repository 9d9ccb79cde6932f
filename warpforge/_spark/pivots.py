"""`pivot`, in both of DuckDB's forms, as a `select` with a filtered aggregate for each value.

This works on the text, as sqlglot cannot read every `pivot`, and the rest keeps its spelling.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import duckdb
import pyarrow as pa
import sqlglot
from sqlglot import Token, TokenType, exp

from warpforge._spark.binding import is_aggregate
from warpforge._spark.refusal import refusal

_MOST_VALUES = 1000
_CLAUSES = {TokenType.ON, TokenType.FOR, TokenType.IN, TokenType.USING, TokenType.GROUP_BY}
_ENDS = {TokenType.ORDER_BY, TokenType.LIMIT, TokenType.OFFSET, TokenType.SEMICOLON}
_BEFORE_A_SOURCE = {TokenType.FROM, TokenType.JOIN, TokenType.COMMA}
_DEPTHS = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}


def _level(tokens: list[Token], start: int, step: int = 1) -> Iterator[int]:
    """The places from `start` that are outside any further parentheses, until these close."""
    depth = 0
    for at in range(start, len(tokens) if step > 0 else -1, step):
        change = _DEPTHS.get(tokens[at].token_type, 0) * step
        if (depth := depth + change) < 0:
            return
        if depth == 0:
            yield at


def _listed(text: str) -> list[exp.Expr]:
    return list(sqlglot.parse_one(f"select {text}", "duckdb").expressions)


def _filtered(value: exp.Expr, condition: exp.Expr) -> exp.Expr:
    whole = exp.paren(value.unalias())
    for call in list(filter(is_aggregate, whole.walk())):
        if isinstance(call.parent, exp.Filter | exp.WithinGroup | exp.IgnoreNulls):
            raise refusal(call.parent, "it stands in a `pivot`")
        call.replace(exp.Filter(this=call.copy(), expression=exp.Where(this=condition.copy())))
    return whole


@dataclass(frozen=True)
class Pivots:
    """Each function takes a query. Only a `pivot` that lists no values needs `answer`."""

    names: Callable[[str], list[str]]
    answer: Callable[[str], pa.Table]

    def removed(self, sql: str) -> str:
        try:
            while True:
                tokens = sqlglot.tokenize(sql, "duckdb")
                places = [i for i, each in enumerate(tokens) if each.token_type is TokenType.PIVOT]
                if not places:
                    return sql
                with duckdb.connect(config={"threads": 1}) as database:
                    database.extract_statements(sql)
                sql = self._rewritten(sql, tokens, places[0])
        except (sqlglot.errors.TokenError, duckdb.Error):
            return sql  # Binding it says what is wrong.
        except sqlglot.errors.ParseError as error:
            raise refusal("this `pivot`") from error

    def _rewritten(self, sql: str, tokens: list[Token], at: int) -> str:
        def text(first: int, after: int) -> str:
            return sql[tokens[first].start : tokens[after - 1].end + 1] if first < after else ""

        kinds = [each.token_type for each in tokens]
        is_suffix = kinds[at + 1 : at + 2] == [TokenType.L_PAREN] and TokenType.FOR in (
            kinds[each] for each in _level(tokens, at + 2)
        )
        first = at + 1 + is_suffix
        level = list(_level(tokens, first))
        end = next((each for each in level if kinds[each] in _ENDS), max(level, default=at) + 1)
        marks = [each for each in level if each < end and kinds[each] in _CLAUSES]
        parts = {kinds[a]: text(a + 1, b) for a, b in zip(marks, [*marks[1:], end], strict=False)}
        if not marks or len(parts) < len(marks) or TokenType.PIVOT in kinds[first:end]:
            raise refusal("this `pivot`", "it must have one column, and no other `pivot`")
        start, source = at, text(first, marks[0])
        if is_suffix:
            before = (
                each for each in _level(tokens, at - 1, -1) if kinds[each] in _BEFORE_A_SOURCE
            )
            start = next(before, -1) + 1
            parts |= {TokenType.ON: parts[TokenType.FOR], TokenType.USING: source}
            source = text(start, at)
        # Its source may be any query of the outermost `with` that is complete by here.
        defined = [
            closed + 1
            for closed in _level(tokens, 0)
            if kinds[0] is TokenType.WITH and kinds[closed] is TokenType.R_PAREN and closed < start
            if _is_definition(tokens, closed)
        ]
        if TokenType.WITH in kinds[1:start]:
            raise refusal("this `pivot`", "it follows an inner `with`")
        select = self._select(text(0, max(defined, default=0)), source, parts)
        rest = sql[tokens[min(end + is_suffix, len(tokens)) - 1].end + 1 :]
        return sql[: tokens[start].start] + (f"({select})" if is_suffix else select) + rest

    def _values(self, ctes: str, source: str, key: str) -> list[exp.Expr]:
        found = self.answer(
            f"{ctes} select distinct ({key})::varchar from {source} "
            f"where ({key}) is not null order by 1 limit {_MOST_VALUES + 1}"
        )
        if len(found) > _MOST_VALUES:
            raise refusal("this `pivot`", f"it has over {_MOST_VALUES:,} values")
        return [exp.Literal.string(each) for each in found.column(0).to_pylist()]

    def _select(self, ctes: str, source: str, parts: dict[TokenType, str]) -> str:
        key = parts.get(TokenType.ON, "")
        keys, totals = _listed(key), _listed(parts.get(TokenType.USING, "count(*)"))
        if len(keys) != 1 or (len(totals) > 1 and not all(each.alias for each in totals)):
            raise refusal("this `pivot`", "it needs one column, and an `as` for each aggregate")
        if TokenType.IN in parts:
            values = _listed(parts[TokenType.IN][1:-1])
        else:
            values = self._values(ctes, source, key)
        if TokenType.GROUP_BY in parts:
            groups = _listed(parts[TokenType.GROUP_BY])
            if not all(isinstance(each, exp.Column) for each in groups):
                raise refusal("this `pivot`", "it groups by more than columns")
        else:
            used = {it.name.lower() for each in keys + totals for it in each.find_all(exp.Column)}
            names = self.names(f"{ctes} from {source}")
            groups = [exp.column(each, quoted=True) for each in names if each.lower() not in used]
        columns = [*groups]
        for value in values:
            if not isinstance(literal := value.unalias(), exp.Literal | exp.Column):
                raise refusal(value, "it is not a plain value for a `pivot`")
            constant = literal if literal.is_number else exp.Literal.string(literal.name)
            condition = exp.EQ(this=exp.paren(keys[0]), expression=constant)
            for total in totals:
                label = (value.alias or literal.name) + (total.alias and f"_{total.alias}")
                columns.append(exp.alias_(_filtered(total, condition), label, quoted=True))
        listed, by = (", ".join(it.sql("duckdb") for it in each) for each in (columns, groups))
        return f"select {listed} from {source}" + (by and f" group by {by}")


def _is_definition(tokens: list[Token], closed: int) -> bool:
    """Whether these parentheses follow `as`, or `as materialized`."""
    opened = next(_level(tokens, closed, -1))
    return tokens[opened - 1].text.lower() in ("as", "materialized")
