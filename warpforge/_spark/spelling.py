"""Names, constants and other pieces of Spark's SQL that each kind of expression needs."""

from collections.abc import Callable
from typing import Protocol

from sqlglot import exp

from warpforge._spark.refusal import refusal

INTEGERS = {
    "TINYINT": "tinyint",
    "SMALLINT": "smallint",
    "INTEGER": "int",
    "BIGINT": "bigint",
    "HUGEINT": "decimal(38, 0)",
}


class Writer(Protocol):
    def write(self, node: exp.Expr) -> str: ...
    def type_of(self, node: exp.Expr) -> str: ...
    def value_of(self, node: exp.Expr) -> tuple[str, str | None] | None: ...


def text(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def name(value: str) -> str:
    return "`" + value.replace("`", "``") + "`"


def constant(node: exp.Expr | None, default: str = "") -> str:
    if node is None:
        return default
    if isinstance(node, exp.Neg) and node.this.is_number:
        return f"-{node.this.name}"
    if not isinstance(node, exp.Literal):
        raise refusal(node, "only a constant can stand there")
    return node.name


def as_text(out: Writer, node: exp.Expr) -> str:
    kind = out.type_of(node)
    if kind not in (*INTEGERS, "VARCHAR", "BOOLEAN", "NULL"):
        raise refusal(node, f"Spark would spell a {kind} another way")
    return f"cast({out.write(node)} as string)"


def middle(element: Callable[[str], str], count: str, fraction: str = "0.5") -> str:
    """The interpolated quantile of `count` sorted values. `element` counts from 1."""
    position = f"(({count} - 1) * double({fraction}) + 1)"
    low, high = (f"double({element(f'int({each}({position}))')})" for each in ("floor", "ceil"))
    return f"({low} + ({high} - {low}) * ({position} - floor({position})))"
