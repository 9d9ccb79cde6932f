"""DuckDB's dates and timestamps. Spark's own have no nanoseconds, so each is a struct of those.

A struct can be compared, grouped and sorted. Any arithmetic that is not here fails, where a plain
number would give another answer.
"""

import re
from collections.abc import Callable

from sqlglot import exp

from warpforge._spark.refusal import only, refusal
from warpforge._spark.spelling import INTEGERS, Writer, constant, text

TYPES = ("DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_MONDAY_NS = 946_857_600 * 10**9  # 3 January 2000, from which DuckDB counts buckets.
_FIELDS = {"%Y": "yyyy", "%m": "MM", "%d": "dd", "%H": "HH", "%M": "mm", "%S": "ss"}
_HALF = exp.cast(
    exp.Anonymous(this="make_timestamp_ns", expressions=[exp.convert(500)]), "timestamp"
)
_COMPARISONS = exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.In


def boxed(ns: str) -> str:
    return f"if({ns} is null, null, named_struct('ns', bigint({ns})))"


def nanoseconds(out: Writer, node: exp.Expr) -> str:
    if (kind := out.type_of(node)) not in TYPES:
        raise refusal(node, f"it is a {kind}")
    return f"({out.write(node)}).ns"


def _rounded(out: Writer, node: exp.Expr) -> str:
    """DuckDB makes microseconds of a time before it cuts it, in some versions by rounding."""
    rounds = out.value_of(_HALF) == ("TIMESTAMP", "1000")
    return f"({nanoseconds(out, node)} + {500 * rounds})"


def _floored(ns: str, width_s: int) -> str:
    return boxed(f"({ns} - pmod({ns} - {_MONDAY_NS}, {width_s * 10**9}))")


def from_number(out: Writer, node: exp.Expr, unit_ns: int) -> str:
    if (kind := out.type_of(node)) not in INTEGERS:
        raise refusal(node, f"it is a {kind}")
    return boxed(f"(bigint({out.write(node)}) * {unit_ns})")


def as_date(out: Writer, node: exp.Expr) -> str:
    return _floored(_rounded(out, node), _SECONDS["day"])


def compared_as(out: Writer, literal: exp.Expr) -> exp.Expr | None:
    """A text that stands for a time, as in `day >= '2026-01-31'`, with its cast written out."""
    test = literal.parent
    if not isinstance(test, _COMPARISONS) or not re.match(r"\d{4}-\d\d?-\d", literal.name):
        return None
    kind = out.type_of(test.expression if test.this is literal and test.expression else test.this)
    return exp.cast(literal.copy(), kind, dialect="duckdb") if kind in TYPES else None


def _made(out: Writer, node: exp.Expr) -> str:
    if not (digits := constant(node.args.get("scale"))):
        raise refusal(node, "it depends on a time zone, unlike make_timestamp_ns(start_ns)")
    return from_number(out, node.this, 10 ** (9 - int(digits)))


def _truncated(out: Writer, node: exp.Expr) -> str:
    ns, unit = _rounded(out, node.this), node.text("unit").lower().removesuffix("s")
    if unit in _SECONDS:
        return _floored(ns, _SECONDS[unit])
    if unit not in ("month", "quarter", "year"):
        raise refusal(node)
    return boxed(f"(unix_micros(date_trunc('{unit}', {_native(ns)})) * 1000)")


def _bucket(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "expression")
    width, unit = node.this, node.this.text("unit").lower().removesuffix("s")
    if not isinstance(width, exp.Interval) or unit not in _SECONDS or not width.name.isdigit():
        raise refusal(width, "it is not a whole number of seconds, minutes, hours, days or weeks")
    if out.type_of(node) == "DATE" and _SECONDS[unit] < _SECONDS["day"]:
        raise refusal(node)
    return _floored(_rounded(out, node.expression), int(width.name) * _SECONDS[unit])


def _native(ns: str) -> str:
    """To the second, in the session's zone, which is UTC."""
    return f"timestamp_seconds(({ns} - pmod({ns}, 1000000000)) div 1000000000)"


def _formatted(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "format")
    moment, pieces = _native(nanoseconds(out, node.this)), []
    for piece in re.findall(r"%.?|[^%]+", constant(node.args["format"])):
        if piece.startswith("%") and piece not in _FIELDS:
            raise refusal(node, f"Spark has only {' '.join(_FIELDS)}")
        is_field = piece in _FIELDS
        pieces.append(f"date_format({moment}, '{_FIELDS[piece]}')" if is_field else text(piece))
    return f"if({moment} is null, null, concat({', '.join(pieces)}))"


RULES: dict[type[exp.Expr], Callable[[Writer, exp.Expr], str]] = {
    exp.UnixToTime: _made,
    exp.TimestampTrunc: _truncated,
    exp.DateTrunc: _truncated,
    exp.DateBin: _bucket,
    exp.TimeToStr: _formatted,
}
