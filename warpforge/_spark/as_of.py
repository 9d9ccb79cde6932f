"""`asof join`, as one sort of both sides. Each left row takes the last right row before it."""

from sqlglot import exp

from warpforge._spark.binding import walk_here
from warpforge._spark.refusal import refusal
from warpforge._spark.spelling import Writer, name


def as_of(
    out: Writer,
    join: exp.Join,
    left: str,
    visible: list[str],
    right: str,
    keys: list[tuple[str, str]],
) -> str:
    """`visible` names the sources in `left`, and `keys` are more pairs that must be equal.

    Each source comes out as a struct with its name, so `source.column` still means the same.
    """
    alias, on = name(join.this.alias), join.args["on"].unnest()
    if join.side not in ("", "LEFT") or join.kind not in ("", "INNER", "OUTER"):
        raise refusal(join)
    keys, times = [*keys], []
    for test in on.flatten() if isinstance(on, exp.And) else [on]:
        if not isinstance(test, exp.EQ | exp.GT | exp.GTE | exp.LT | exp.LTE):
            raise refusal(join)
        sides = test.this, test.expression
        is_right = [
            {
                each.table == join.this.alias
                for each in walk_here(side)
                if isinstance(each, exp.Column)
            }
            for side in sides
        ]
        if is_right not in ([{False}, {True}], [{True}, {False}]):
            raise refusal(join)
        swapped = is_right[0] == {True}
        pair = out.write(sides[swapped]), out.write(sides[not swapped])
        if isinstance(test, exp.EQ):
            keys.append(pair)
        else:
            times.append(pair)
            direction = "asc" if isinstance(test, exp.GT | exp.GTE) != swapped else "desc"
            ties = "asc" if isinstance(test, exp.GTE | exp.LTE) else "desc"
    pairs = keys + times
    columns = [f"_k{index}" for index in range(len(pairs))]
    lefts = [f"struct({each}.*) as {each}" for each in visible] + [f"null as {alias}"]
    lefts += [f"{pair[0]} as {column}" for pair, column in zip(pairs, columns, strict=True)]
    rights = ["null"] * len(visible) + [f"struct({alias}.*)"] + [pair[1] for pair in pairs]
    known = " and ".join(f"{pair[1]} is not null" for pair in pairs)
    both = (
        f"select {', '.join(lefts)}, true as _left from {left} union all "
        f"select {', '.join(rights)}, false from {right} where {known}"
    )
    over = f"partition by {', '.join(columns[:-1])} " if keys else ""
    over += f"order by {columns[-1]} {direction} nulls first, _left {ties}"
    last = f"last({alias}, true) over ({over} rows unbounded preceding) as {alias}"
    matched = "" if join.side else f" and {alias} is not null"
    rows = f"select {', '.join(visible)}, {last}, _left from ({both})"
    return f"(select * from ({rows}) where _left{matched})"
