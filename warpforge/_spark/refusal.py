"""What Spark is not given, because its answer could differ from DuckDB's."""

from sqlglot import exp

from warpforge._errors import WarpForgeError


def refusal(what: exp.Expr | str, why: str = "") -> WarpForgeError:
    if not isinstance(what, str):
        text = " ".join(what.sql("duckdb", comments=False).split())
        what = f"`{text if len(text) <= 100 else text[:99] + '…'}`"
    return WarpForgeError(
        f"cannot translate {what} for Spark{why and ', as ' + why}: "
        "write it another way, or use --engine duckdb"
    )


def only(node: exp.Expr, *understood: str) -> None:
    """A clause or an argument that was passed over would change the answer."""
    for name, value in node.args.items():
        if value and name not in understood:
            raise refusal(node, f"its {name.strip('_').replace('_', ' ')} has no equivalent")
