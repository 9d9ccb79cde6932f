"""DuckDB's operators and functions of one row, in Spark's SQL. What is not here is refused."""

import re
from collections.abc import Callable

from sqlglot import exp

from warpforge._errors import WarpForgeError
from warpforge._spark import texts, times
from warpforge._spark.refusal import only, refusal
from warpforge._spark.spelling import INTEGERS, Writer, as_text, constant, middle, text

_WHOLE_DOUBLES = "4503599627370496D"  # From here up, a double has no fraction.


# The arguments are named as sqlglot names them. No other may be given.
_TEMPLATES: dict[type[exp.Expr], str] = {
    exp.Null: "null",
    exp.Paren: "{this}",
    exp.Not: "(not {this})",
    exp.Neg: "(- {this})",
    exp.Between: "({this} between {low} and {high})",
    exp.Nullif: "nullif({this}, {expression})",
    exp.Abs: "abs({this})",
    exp.Sign: "int(nanvl(sign({this}), 0))",
    exp.Sqrt: "sqrt({this})",
    exp.Ln: "ln({this})",
    exp.Exp: "exp({this})",
    exp.Pow: "power({this}, {expression})",
    exp.Pi: "pi()",
    exp.IsNan: "if({this} is null, null, isnan({this}))",
    exp.StartsWith: "startswith({this}, {expression})",
    exp.EndsWith: "endswith({this}, {expression})",
    exp.Contains: "contains({this}, {expression})",
    exp.StrPosition: "bigint(instr({this}, {substr}))",
    exp.Replace: "replace({this}, {expression}, {replacement})",
    exp.Lower: "lower(translate({this}, 'İΣ', 'iσ'))",  # Java has special rules for these two.
    exp.MD5: "md5({this})",
    **{
        kind: f"({{this}} {operator} {{expression}})"
        for kind, operator in {
            exp.And: "and", exp.Or: "or", exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Mod: "%",
            exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=",
            exp.NullSafeEQ: "<=>", exp.NullSafeNEQ: "is distinct from",
            exp.BitwiseAnd: "&", exp.BitwiseOr: "|",
        }.items()
    },
}  # fmt: skip


def _known(out: Writer, node: exp.Expr) -> str | None:
    """What needs no row, such as `epoch_ns(now() - interval 1 day)`, DuckDB can work out."""
    kind, value = out.value_of(node) or ("", None)
    written = "null" if value is None else text(value)
    if kind in times.TYPES:
        return times.boxed(f"bigint({written})")
    target = (INTEGERS | {"DOUBLE": "double", "BOOLEAN": "boolean", "VARCHAR": "string"}).get(kind)
    return target and f"cast({written} as {target})"


def _literal(out: Writer, node: exp.Expr) -> str:
    if node.is_string and (time := times.compared_as(out, node)) and (known := _known(out, time)):
        return known
    return text(node.name) if node.is_string else node.name


def _is(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "expression", "negate")
    negation = "not " if node.args.get("negate") else ""
    return f"({out.write(node.this)} is {negation}{out.write(node.expression)})"


def _case(out: Writer, node: exp.Expr) -> str:
    branches, otherwise = node.args.get("ifs", [node]), node.args.get("default")
    subject = out.write(node.this) if node.this and isinstance(node, exp.Case) else ""
    otherwise = otherwise or node.args.get("false") or exp.Null()
    whens = (
        f"when {out.write(each.this)} then {out.write(each.args['true'])}" for each in branches
    )
    return f"case {subject} {' '.join(whens)} else {out.write(otherwise)} end"


def _variadic(out: Writer, node: exp.Expr) -> str:
    values = [out.write(each) for each in (node.this, *node.expressions)]
    return f"{node.key}({', '.join(values)})" if len(values) > 1 else values[0]


def _divide(out: Writer, node: exp.Expr) -> str:
    left, right = out.write(node.this), out.write(node.expression)
    if isinstance(node, exp.IntDiv) and out.type_of(node) in INTEGERS:
        if out.type_of(node) == "HUGEINT":  # Spark's `div` would wrap at 64 bits.
            whole = f"cast({left} as decimal(32, 0))"
            return f"cast(({whole} - {whole} % {right}) / {right} as decimal(32, 0))"
        return f"({left} div {right})"
    quotient = f"(double({left}) / double({right}))"
    if isinstance(node, exp.IntDiv) or (node.expression.is_number and float(right)):
        return quotient
    return f"if({right} = 0, double({left}) * power({right}, -1), {quotient})"


def _cast(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "to", "safe", "requires_string")
    value, source, target = out.write(node.this), out.type_of(node.this), out.type_of(node)
    cast = "try_cast" if isinstance(node, exp.TryCast) else "cast"
    if target == "VARCHAR":
        return as_text(out, node.this)
    if target == "DATE":
        return times.as_date(out, node.this)
    if target == "FLOAT":
        raise refusal(node, "Spark reckons with `double` only")
    # Each reads some texts that the other does not: better an error than a null.
    if source == "VARCHAR" and cast == "try_cast":
        raise refusal(node, "the engines read different texts as numbers")
    if target in INTEGERS and (source, target) != ("DOUBLE", "HUGEINT"):
        rounding = {"DOUBLE": "rint", "DECIMAL": "round"}.get(source, "")
        return f"{cast}({rounding}({value}) as {INTEGERS[target]})"
    if target in ("DOUBLE", "BOOLEAN"):
        return f"{cast}({value} as {target})"
    if target == "DECIMAL":
        digits = [each.name for each in node.args["to"].expressions] or ["18", "3"]
        if source == "DOUBLE":  # As in `_round`.
            scale = f"1e{(*digits, '0')[1]}"
            value = f"round({value} * {scale}) / {scale}"
        return f"{cast}({value} as decimal({', '.join(digits)}))"
    raise refusal(node)


def _round(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "decimals")
    value, digits = out.write(node.this), int(constant(node.args.get("decimals"), "0"))
    if out.type_of(node) != "DOUBLE":
        return f"round({value}, {digits})"
    # Spark would round the decimal digits that it prints, and DuckDB rounds the scaled double.
    there, back = "*/" if digits >= 0 else "/*"
    scale = f"1e{min(abs(digits), 22)}"
    rounded = f"round(double({value}) {there} {scale}) {back} {scale}"
    return f"if(abs({value}) < 1e280, {rounded}, {value})"


def _floor(out: Writer, node: exp.Expr) -> str:
    only(node, "this")
    value = out.write(node.this)
    if out.type_of(node) != "DOUBLE":
        return f"{node.key}({value})"
    value = f"double({value})"
    return f"if(abs({value}) < {_WHOLE_DOUBLES}, double({node.key}({value})), {value})"


def _trunc(out: Writer, node: exp.Expr) -> str:
    only(node, "this")
    value = out.write(node.this)
    return f"({value} - {value} % 1)"


def _shift(out: Writer, node: exp.Expr) -> str:
    if out.type_of(node) != "BIGINT" or not 0 <= (bits := int(constant(node.expression))) < 64:
        raise refusal(node)
    return f"shiftright(bigint({out.write(node.this)}), {bits})"


def _log(out: Writer, node: exp.Expr) -> str:
    base, value = (node.this, node.expression) if node.expression else (None, node.this)
    if base is None or (base.is_number and base.name in ("2", "10")):
        return f"log{constant(base, '10')}({out.write(value)})"
    return f"log({out.write(base)}, {out.write(value)})"


def _element(out: Writer, node: exp.Expr) -> str:
    kind, place = out.type_of(node.this), node.expressions[0]
    if kind == "VARCHAR" and isinstance(place, exp.Slice):
        return texts.sliced(out, node.this, place)
    if not kind.endswith("]") or len(node.expressions) != 1:
        raise refusal(node)
    index = f"nullif(int({out.write(place)}), 0)"
    return f"try_element_at({out.write(node.this)}, {index})"


def _sorted(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "nulls_first")
    if node.args.get("nulls_first") not in (None, exp.false()):
        raise refusal(node)
    return f"array_sort({out.write(node.this)})"


def _by_name(out: Writer, node: exp.Expr) -> str:
    function, values = node.name.lower(), [out.write(each) for each in node.expressions]
    if function == "list_median" and out.type_of(node) == "DOUBLE":
        known = f"array_sort(array_compact({values[0]}))"
        return middle(lambda at: f"try_element_at({known}, {at})", f"nullif(size({known}), 0)")
    if function in ("prefix", "suffix"):
        return f"{'startswith' if function == 'prefix' else 'endswith'}({', '.join(values)})"
    if function == "make_timestamp_ns":
        return times.from_number(out, node.expressions[0], 1)
    if function == "epoch_ns":
        return times.nanoseconds(out, node.expressions[0])
    if function == "isfinite":
        return f"(abs(double({values[0]})) < double('inf'))"
    raise refusal(node)


def _listed(out: Writer, node: exp.Expr) -> str:
    return ", ".join(map(out.write, node.expressions))


_RULES: dict[type[exp.Expr], Callable[[Writer, exp.Expr], str]] = {
    exp.Literal: _literal,
    exp.Boolean: lambda out, node: "true" if node.this else "false",
    exp.Array: lambda out, node: f"array({_listed(out, node)})",
    exp.In: lambda out, node: f"({out.write(node.this)} in ({_listed(out, node)}))",
    exp.Is: _is,
    exp.Case: _case,
    exp.If: _case,
    exp.Coalesce: _variadic,
    exp.Greatest: _variadic,
    exp.Least: _variadic,
    exp.Div: _divide,
    exp.IntDiv: _divide,
    exp.Cast: _cast,
    exp.TryCast: _cast,
    exp.Round: _round,
    exp.Floor: _floor,
    exp.Ceil: _floor,
    exp.Trunc: _trunc,
    exp.BitwiseRightShift: _shift,
    exp.Log: _log,
    exp.ArraySort: _sorted,
    exp.Bracket: _element,
    exp.Anonymous: _by_name,
    **texts.RULES,
    **times.RULES,
}


def scalar(out: Writer, node: exp.Expr) -> str:
    try:
        return _translated(out, node)
    except WarpForgeError:
        if known := _known(out, node):
            return known
        raise


def _translated(out: Writer, node: exp.Expr) -> str:
    if rule := _RULES.get(type(node)):
        return rule(out, node)
    if template := _TEMPLATES.get(type(node)):
        arguments = set(re.findall(r"{(\w+)}", template))
        only(node, *arguments)
        return template.format_map({each: out.write(node.args[each]) for each in sorted(arguments)})
    raise refusal(node)
