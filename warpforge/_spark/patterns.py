"""RE2's regular expressions, which DuckDB uses, as Java's, which Spark uses."""

import re

from warpforge._spark.refusal import refusal

_TOKEN = re.compile(
    r"\\x[0-9a-fA-F]{2}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\(\?P?<\w+>|\(\?[\w-]*[:)]|.",
    re.DOTALL,
)
_IN_CLASS = re.compile(r"\[:\^?\w+:\]|\\x[0-9a-fA-F]{2}|\\.|.", re.DOTALL)
_ESCAPES = {r"\s": r"[\t\n\f\r ]", r"\S": r"[^\t\n\f\r ]"}
_WORD = "[0-9A-Za-z_]"
# Java's own boundary counts the letters of every alphabet, before version 19.
_BOUNDARY = f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))"
_WIDTHLESS = ("^", "$", r"\A", r"\z", r"\b")
_FLAGS = {"i": "iu", "s": "s", "c": "", "g": ""}


def _escape(token: str, pattern: str) -> str:
    if token in _ESCAPES:
        return _ESCAPES[token]
    if len(token) == 2 and token[1].isalnum() and token[1] not in "dDwWAztnrf":
        raise refusal(f"{token} in the pattern {pattern!r}")
    return token


def _class(token: str, pattern: str) -> str:
    opening = "[^" if token.startswith("[^") else "["
    members = []
    for member in _IN_CLASS.findall(token[len(opening) : -1]):
        if member.startswith("[:"):
            raise refusal(f"{member} in the pattern {pattern!r}")
        if member.startswith("\\"):
            member = _escape(member, pattern)
        members.append("\\" + member if member in ("[", "]", "&", "^") else member)
    return opening + "".join(members) + "]"


def java_pattern(pattern: str, options: str = "") -> str:
    if unknown := set(options) - set(_FLAGS):
        raise refusal(f"the option {min(unknown)!r} of the pattern {pattern!r}")
    out = []
    for token in _TOKEN.findall(pattern):
        if token == r"\b":
            token = _BOUNDARY
        elif token.startswith("\\"):
            token = _escape(token, pattern)
        elif token.startswith("["):
            token = _class(token, pattern)
        elif token.startswith("(?") and token.endswith(">"):
            token = "("
        elif token.startswith("(?"):
            if set(token[2:-1]) - set("is-"):
                raise refusal(f"{token} in the pattern {pattern!r}")
            token = token.replace("i", "iu")
        elif token == "$":  # Java's also matches before a last newline.
            token = r"\z"
        out.append(token)
    # With `d`, only \n ends a line.
    return f"(?d{''.join(_FLAGS[option] for option in options)})(?:{''.join(out)})"


def can_be_empty(pattern: str) -> bool:
    """Whether it matches an empty text, judged by its shape: each letter or class becomes `x`."""
    shape = ""
    for token in _TOKEN.findall(re.sub(r"(?<!\\)\{(0(,\d*)?)\}", "*", pattern)):
        if token.startswith("("):
            shape += "" if token.endswith(")") else "("
        else:
            shape += token if token in (")", "|", "*", "?") else "" if token in _WIDTHLESS else "x"
    return (
        re.fullmatch(re.sub(r"[*?]+", "?", re.sub(r"(^|[(|])[*?]+", r"\1", shape)), "") is not None
    )


def java_replacement(replacement: str, shift: int = 0) -> str:
    """`shift` is the number of groups that were put before the pattern's own."""

    def one(match: re.Match[str]) -> str:
        token = match[0]
        if len(token) == 2 and token[1].isdigit():
            return f"${int(token[1]) + shift}"
        if token.startswith("\\") and token != "\\\\":
            raise refusal(f"{token} in the replacement {replacement!r}")
        return "\\" + token[0]  # A digit too, or it would lengthen a group's number.

    return re.sub(r"\\.?|[$0-9]", one, replacement, flags=re.DOTALL)
