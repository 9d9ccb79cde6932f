"""DuckDB's aggregates and window functions, in Spark's SQL. What is not here is refused."""

from typing import Protocol

from sqlglot import exp

from warpforge._spark.refusal import only, refusal
from warpforge._spark.spelling import INTEGERS, Writer, as_text, constant, middle


class WindowWriter(Writer, Protocol):
    def window(self, call: str) -> str:
        """A name for the value of a window function, which another's arguments can use."""


_ALIKE: dict[type[exp.Expr], str] = {
    exp.Min: "min",
    exp.Max: "max",
    exp.Count: "count",
    exp.LogicalAnd: "bool_and",
    exp.LogicalOr: "bool_or",
}
_OF_DOUBLES: dict[type[exp.Expr], str] = {
    exp.Avg: "avg",
    exp.Stddev: "stddev_samp",
    exp.StddevSamp: "stddev_samp",
    exp.StddevPop: "stddev_pop",
    exp.Variance: "var_samp",
    exp.VariancePop: "var_pop",
}
_RANKS: dict[type[exp.Expr], str] = {
    exp.RowNumber: "bigint(row_number() {})",
    exp.Rank: "bigint(rank() {})",
    exp.DenseRank: "bigint(dense_rank() {})",
    exp.PercentRank: "percent_rank() {}",
    exp.CumeDist: "cume_dist() {}",
}
_PICKS: dict[type[exp.Expr], tuple[str, ...]] = {
    exp.Lag: ("lag", "this", "offset", "default"),
    exp.Lead: ("lead", "this", "offset", "default"),
    exp.FirstValue: ("first_value", "this"),
    exp.LastValue: ("last_value", "this"),
    exp.NthValue: ("nth_value", "this", "offset"),
    exp.Ntile: ("ntile", "this"),
}
_DISCRETE = exp.PercentileDisc, exp.Quantile
_QUANTILES = exp.Median, exp.PercentileCont, *_DISCRETE
_ORDERED = exp.GroupConcat, exp.ArrayAgg, exp.First, exp.Last


def sort_key(value: str, node: exp.Expr) -> str:
    only(node, "this", "desc", "nulls_first")
    direction = "desc" if node.args.get("desc") else "asc"
    return f"{value} {direction} nulls {'first' if node.args.get('nulls_first') else 'last'}"


def _ordering(out: Writer, order: exp.Expr) -> str:
    return "order by " + ", ".join(sort_key(out.write(key.this), key) for key in order.expressions)


class _Call:
    """An aggregate, taken apart. Rows that its filter drops give it nulls, which it passes over."""

    def __init__(self, out: Writer, node: exp.Expr) -> None:
        self.out, self.whole, self.condition, self.order, self.distinct = out, node, "", None, ""
        if isinstance(node, exp.Filter):
            self.condition, node = out.write(node.expression.this), node.this
        argument, self.second = node.this, node.expression or node.args.get("quantile")
        if isinstance(node, exp.WithinGroup):
            key, node = node.expression.expressions[0], node.this
            if key.args.get("desc") or not isinstance(node, _QUANTILES):
                raise refusal(self.whole)
            argument, self.second = key.this, node.this
        elif isinstance(node, exp.Anonymous):
            argument = node.expressions[0]
        elif node.expressions or node.args.get("count"):
            raise refusal(node)
        if isinstance(argument, exp.Order):
            self.order, argument = argument, argument.this
        if isinstance(argument, exp.Distinct):
            if len(argument.expressions) > 1:
                raise refusal(node)
            self.distinct, argument = "distinct ", argument.expressions[0]
        if self.order and not isinstance(node, _ORDERED):
            raise refusal(node, "its order has no equivalent")
        if argument is None or isinstance(argument, exp.Star):
            argument = exp.Literal.number(1)
        self.node, self.argument = node, argument
        self.name = node.name.lower() if isinstance(node, exp.Anonymous) else ""

    def kept(self, value: str) -> str:
        return f"if({self.condition}, {value}, null)" if self.condition else value

    @property
    def value(self) -> str:
        return self.kept(self.out.write(self.argument))

    @property
    def fraction(self) -> str:
        fraction = constant(self.second, "0.5")
        if self.distinct or fraction.startswith("-"):
            raise refusal(self.whole)
        if not isinstance(self.node, _DISCRETE):
            kind = self.out.type_of(self.argument)
            if kind not in (*INTEGERS, "DOUBLE"):
                raise refusal(self.whole, f"its values are {kind}, not DOUBLE")
        return fraction


def _in_order(call: _Call, over: str) -> str:
    """Each value is boxed behind its sort keys, which also keeps a null."""
    out, joins = call.out, isinstance(call.node, exp.GroupConcat)
    if over or not (call.order or call.distinct or isinstance(call.whole.parent, exp.ArraySort)):
        raise refusal(call.whole, "it needs an `order by` of its own, and no window")
    keys = call.order.expressions if call.order else []
    descends = {bool(key.args.get("desc")) for key in keys}
    if len(descends) > 1:
        raise refusal(call.whole, "its keys must all rise or all fall")
    fields = []
    for key in keys:
        test = "is null" if bool(key.args["nulls_first"]) in descends else "is not null"
        fields += [f"{out.write(key.this)} {test}", out.write(key.this)]
    value = as_text(out, call.argument) if joins else out.write(call.argument)
    box = call.kept(f"struct({', '.join([*fields, f'{value} as v'])})")
    if isinstance(call.node, exp.First | exp.Last):
        return (
            f"{'max' if isinstance(call.node, exp.First) == (True in descends) else 'min'}({box}).v"
        )
    boxes = f"collect_{'set' if call.distinct else 'list'}({box})"
    values = f"sort_array({boxes}, {True not in descends}).v"
    if joins:
        separator = out.write(call.node.args.get("separator") or exp.Literal.string(","))
        return f"if(count({call.value}) > 0, array_join({values}, {separator}), null)"
    return f"if(count({box}) > 0, {values}, null)"


def aggregate(out: Writer, node: exp.Expr, over: str = "") -> str:
    call = _Call(out, node)
    kind, distinct = type(call.node), call.distinct
    if kind in _ALIKE:
        return f"{_ALIKE[kind]}({distinct}{call.value}) {over}"
    if kind in _OF_DOUBLES or call.name == "mean":
        value = call.value if distinct else f"double({call.value})"
        return f"double({_OF_DOUBLES.get(kind, 'avg')}({distinct}{value}) {over})"
    if kind is exp.Sum:
        wide = out.type_of(call.argument) in ("BIGINT", "INTEGER", "BOOLEAN")
        value = f"cast({call.value} as decimal(20, 0))" if wide else call.value
        return f"sum({distinct}{value}) {over}"
    if kind is exp.CountIf and not distinct:
        return f"sum(int(boolean({call.value}))) {over}"
    if kind is exp.AnyValue:
        return f"min({call.value}) {over}"
    if kind in (exp.ArgMax, exp.ArgMin) and call.second is not None:
        keys = call.second.expressions if isinstance(call.second, exp.Tuple) else []
        fields = ", ".join(f"{out.write(key)} is null, {out.write(key)}" for key in keys)
        by = f"struct({fields})" if keys else out.write(call.second)
        function = "max_by" if kind is exp.ArgMax else "min_by"
        return f"{function}({call.value}, if({call.value} is null, null, {by})) {over}"
    if kind in _ORDERED:
        return _in_order(call, over)
    if call.name == "geomean" and not distinct:
        return f"exp(avg(ln({call.value})) {over})"
    if kind is exp.ApproxDistinct:
        return f"approx_count_distinct({call.value}) {over}"
    if isinstance(call.second, exp.Array) and not over:
        quantiles, fractions = [], call.second.expressions
        for fraction in fractions:
            call.second = fraction
            quantiles.append(_quantile(call, over))
        return f"if(count({call.value}) > 0, array({', '.join(quantiles)}), null)"
    return _quantile(call, over)


def _quantile(call: _Call, over: str) -> str:
    if isinstance(call.node, exp.ApproxQuantile):
        return f"percentile_approx({call.value}, {call.fraction}) {over}"
    if isinstance(call.node, _DISCRETE) and not over:  # Spark's own gives a double, which rounds.
        place = f"int(greatest(1, ceil(count({call.value}) * {call.fraction})))"
        return f"try_element_at(array_sort(collect_list({call.value})), {place})"
    if isinstance(call.node, exp.Median | exp.PercentileCont):
        return f"percentile({call.value}, {call.fraction}) {over}"
    raise refusal(call.whole)


def _frame(out: Writer, spec: exp.Expr) -> str:
    def bound(which: str) -> str:
        value = spec.args.get(which) or "current row"
        value = value if isinstance(value, str) else constant(value)
        return f"{value} {spec.args.get(f'{which}_side') or ''}".lower().strip()

    if spec.text("kind").lower() not in ("rows", "range"):
        raise refusal(spec)
    return f"{spec.text('kind').lower()} between {bound('start')} and {bound('end')}"


def _by_rank(out: WindowWriter, call: _Call, partition: str, others: bool) -> str:
    """A quantile of the whole partition, or of all of it but this row, from one sort."""
    value, fraction = call.value, call.fraction
    count = out.window(f"count({value}) over ({partition})")
    rank = out.window(f"row_number() over ({partition} order by {value} nulls last)")

    def element(at: str) -> str:
        return out.window(f"max(if({rank} = {at}, {value}, null)) over ({partition})")

    if isinstance(call.node, _DISCRETE):
        if others:
            raise refusal(call.whole)
        return element(f"greatest(1, ceil({count} * {fraction}))")
    if not others:
        return middle(element, count, fraction)
    without = middle(
        lambda at: f"if({rank} > {at}, {element(at)}, {element(f'{at} + 1')})",
        f"({count} - 1)",
        fraction,
    )
    everyone = middle(element, count, fraction)
    return f"case when {value} is null then {everyone} when {count} > 1 then {without} end"


def window(out: WindowWriter, node: exp.Expr, keys: list[str]) -> str:
    """`keys` divide it further than it says itself."""
    only(node, "this", "partition_by", "order", "spec", "over")
    keys = [*keys, *map(out.write, node.args.get("partition_by") or [])]
    partition = f"partition by {', '.join(keys)}" if keys else ""
    order, spec, function = node.args.get("order"), node.args.get("spec"), node.this
    frame = _frame(out, spec) if spec else ""
    excluded = spec.text("exclude").lower() if spec else ""
    whole = frame.endswith("unbounded preceding and unbounded following") or not (order or spec)
    nulls = ""
    if isinstance(function, exp.IgnoreNulls):
        function, nulls = function.this, "ignore nulls"
    kind = type(function)
    ordering = _ordering(out, order) if order else "order by 0"
    if kind in _RANKS:
        only(function)
        return out.window(_RANKS[kind].format(f"over ({partition} {ordering})"))
    if kind in _PICKS and not excluded:
        name, *arguments = _PICKS[kind]
        only(function, *arguments)
        given = ", ".join(out.write(each) for each in map(function.args.get, arguments) if each)
        frame = "" if name in ("lag", "lead", "ntile") else frame
        return out.window(f"{name}({given}) {nulls} over ({partition} {ordering} {frame})")
    call = _Call(out, function)
    if isinstance(call.node, exp.ApproxQuantile):
        raise refusal(node)
    if whole and excluded == "current row" and isinstance(call.node, _QUANTILES):
        return _by_rank(out, call, partition, others=True)
    if excluded:
        raise refusal(node)
    if not whole:
        if isinstance(call.node, _QUANTILES):
            raise refusal(node, "a quantile needs the whole partition")
        return out.window(aggregate(out, function, f"over ({partition} {ordering} {frame})"))
    if isinstance(call.node, _DISCRETE):
        return _by_rank(out, call, partition, others=False)
    if call.name == "mad":
        median = out.window(f"percentile({call.value}, {call.fraction}) over ({partition})")
        return out.window(f"percentile(abs({call.value} - {median}), 0.5) over ({partition})")
    if call.distinct:
        raise refusal(node)
    return out.window(aggregate(out, function, f"over ({partition})"))
