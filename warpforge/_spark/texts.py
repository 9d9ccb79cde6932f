"""DuckDB's functions of text, in Spark's SQL."""

import re
from collections.abc import Callable

from sqlglot import exp

from warpforge._spark.patterns import can_be_empty, java_pattern, java_replacement
from warpforge._spark.refusal import only, refusal
from warpforge._spark.spelling import Writer, as_text, constant, text


def _like(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "expression", "negate")
    operator = ("not " if node.args.get("negate") else "") + node.key
    pattern = rf"replace({out.write(node.expression)}, '\\', '\\\\')"  # DuckDB has no escape.
    return f"({out.write(node.this)} {operator} {pattern})"


def _escaped_like(out: Writer, node: exp.Expr) -> str:
    like, escape = node.this, constant(node.expression)
    only(like, "this", "expression", "negate")
    if not isinstance(like, exp.Like | exp.ILike) or len(escape) != 1:
        raise refusal(node)
    operator = ("not " if like.args.get("negate") else "") + like.key
    return f"({out.write(like.this)} {operator} {out.write(like.expression)} escape {text(escape)})"


def _matches(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "expression", "flag", "options")
    options = constant(node.args.get("flag") or node.args.get("options"))
    pattern = java_pattern(constant(node.expression), options)
    if isinstance(node, exp.RegexpFullMatch):
        pattern = rf"\A{pattern}\z"
    return f"regexp_like({out.write(node.this)}, {text(pattern)})"


def _extract(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "expression", "group", "parameters", "null_if_pos_overflow")
    group, options = constant(node.args.get("group"), "0"), constant(node.args.get("parameters"))
    if not group.isdigit():
        group, options = "0", group
    pattern = text(java_pattern(constant(node.expression), options))
    return f"regexp_extract({out.write(node.this)}, {pattern}, {group})"


def _substitute(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "expression", "replacement", "modifiers", "single_replace")
    options = constant(node.args.get("modifiers"))
    pattern = java_pattern(constant(node.expression), options)
    replacement = constant(node.args["replacement"])
    if "g" in options:
        if can_be_empty(constant(node.expression)):
            raise refusal(node, "the engines count empty matches differently")
        replacement = java_replacement(replacement)
    else:  # Spark replaces every match, so only one may be possible.
        pattern = rf"\A([\s\S]*?)({pattern})"
        replacement = "$1" + java_replacement(replacement, shift=2)
    return f"regexp_replace({out.write(node.this)}, {text(pattern)}, {text(replacement)})"


def _upper(out: Writer, node: exp.Expr) -> str:
    """Java turns some letters into two."""
    value = f"replace({out.write(node.this)}, 'ß', 'ẞ')"
    problem = f"raise_error('Spark has other capitals for ' || {value})"
    return f"if(length(upper({value})) > length({value}), {problem}, upper({value}))"


def _length(out: Writer, node: exp.Expr) -> str:
    only(node, "this")
    function = "size" if out.type_of(node.this).endswith("]") else "length"
    return f"bigint({function}({out.write(node.this)}))"


def _substring(out: Writer, node: exp.Expr) -> str:
    """The engines differ on what lies before the first character."""
    value = out.write(node.this)
    if isinstance(node, exp.Left | exp.Right):
        if (count := int(constant(node.expression))) >= 0:
            return f"{node.key}({value}, {count})"
    else:
        start = int(constant(node.args.get("start")))
        if start > 0 and (count := int(constant(node.args.get("length"), "1000000000"))) >= 0:
            return f"substring({value}, {start}, {count})"
    raise refusal(node, "it does not count from the first character")


def sliced(out: Writer, value: exp.Expr, place: exp.Expr) -> str:
    """As in `commit[:7]`."""
    only(place, "this", "expression")
    first, last = int(constant(place.this, "1")), int(constant(place.expression, "1000000000"))
    if not 0 < first <= last:
        raise refusal(place, "it does not count from the first character")
    return f"substring({out.write(value)}, {first}, {last - first + 1})"


def _split(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "expression")
    if not (delimiter := constant(node.expression)):
        raise refusal(node)
    return f"split({out.write(node.this)}, {text(re.escape(delimiter))}, -1)"


def _split_part(out: Writer, node: exp.Expr) -> str:
    delimiter, index = constant(node.args["delimiter"]), int(constant(node.args["part_index"]))
    if not delimiter or not index:
        raise refusal(node)
    return f"split_part({out.write(node.this)}, {text(delimiter)}, {index})"


def _trim(out: Writer, node: exp.Expr) -> str:
    only(node, "this", "expression", "position")
    spaces = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
    characters = out.write(node.expression) if node.expression else text(spaces)
    return f"trim({node.args.get('position') or 'both'} {characters} from {out.write(node.this)})"


def _concatenate(out: Writer, node: exp.Expr) -> str:
    if isinstance(node, exp.DPipe):
        return f"concat({as_text(out, node.this)}, {as_text(out, node.expression)})"
    values = [as_text(out, each) for each in node.expressions]
    return (
        f"concat_ws({', '.join(values if isinstance(node, exp.ConcatWs) else [text(''), *values])})"
    )


def _json_text(out: Writer, node: exp.Expr) -> str:
    path = node.expression
    keys = path.expressions[1:] if isinstance(path, exp.JSONPath) else []
    if not keys or not all(
        isinstance(key, exp.JSONPathKey) and re.fullmatch(r"[\w. -]+", str(key.this))
        for key in keys
    ):
        raise refusal(node, "its path is not of plain keys")
    steps = "".join(f"['{key.this}']" for key in keys)
    found = f"get_json_object({out.write(node.this)}, {text('$' + steps)})"
    problem = text("Spark would spell this JSON value another way: ")
    respelled = text(r"^([\[{].*)?-?\d\.\d+E-?\d")
    return f"if(regexp_like({found}, {respelled}), raise_error({problem} || {found}), {found})"


RULES: dict[type[exp.Expr], Callable[[Writer, exp.Expr], str]] = {
    exp.Like: _like,
    exp.ILike: _like,
    exp.Escape: _escaped_like,
    exp.RegexpLike: _matches,
    exp.RegexpFullMatch: _matches,
    exp.RegexpExtract: _extract,
    exp.RegexpReplace: _substitute,
    exp.Upper: _upper,
    exp.Length: _length,
    exp.Substring: _substring,
    exp.Left: _substring,
    exp.Right: _substring,
    exp.Split: _split,
    exp.SplitPart: _split_part,
    exp.Trim: _trim,
    exp.DPipe: _concatenate,
    exp.Concat: _concatenate,
    exp.ConcatWs: _concatenate,
    exp.JSONExtractScalar: _json_text,
}
