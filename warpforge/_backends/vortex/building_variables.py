"""Refuses variables that a plain C++ compiler takes, but with another meaning than HIP's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from warpforge._backends.vortex import building_entry
from warpforge._backends.vortex.building_entry import Kernel, Token, is_name, past

# What the keywords become under WF_FINDING_KERNELS.
_SHARED, _CONSTANT, _DEVICE = "__wf_shared__", "__wf_constant__", "__wf_device__"
_MARKS = {_SHARED, _CONSTANT, _DEVICE, building_entry.MARK}
_TAKE_BRACKETS = {"__attribute__", "alignas", "decltype"}


class _Variable(NamedTuple):
    name: Token
    head: set[str]  # The words before its name.
    has_value: bool


class _Function(NamedTuple):
    name: str
    is_kernel: bool
    uses: set[str]  # The names in its body, but for its parameters and members of something.


def _function(words: Sequence[str], head: set[str], bracket: int) -> Iterator[_Function]:
    start = past(words, bracket)
    body = next((at for at in range(start, len(words)) if words[at] in ("{", ";")), None)
    if body is not None and words[body] == "{":
        inside = range(body, min(past(words, body), len(words)) - 1)
        uses = {words[at] for at in inside if words[at - 1] != "." or words[at + 1] in ("(", "<")}
        parameters = set(words[bracket:start])
        yield _Function(words[bracket - 1], building_entry.MARK in head, uses - parameters)


def _declared(
    tokens: Sequence[Token], words: Sequence[str], at: int
) -> Iterator[_Variable | _Function]:
    """By the declaration that has a mark at `at`."""
    first = next((n for n in range(at, -1, -1) if words[n] in ("{", "}", ";")), -1) + 1
    head, name = set(words[first:at]), None
    while at < len(words) and (word := words[at]) != "operator":
        defines_type = word == "{" and not head.isdisjoint({"struct", "union"})
        if word in _TAKE_BRACKETS and words[at + 1 : at + 2] == ["("]:
            at = past(words, at + 1)
        elif word in ("<", "[") or defines_type:
            at = past(words, at)
        elif word == "(":
            yield from _function(words, head, at)
            return
        elif word in (",", ";", "=", "{"):
            if name:
                yield _Variable(name, head, has_value=word in ("=", "{"))
            while at < len(words) and words[at] not in (",", ";"):
                at = past(words, at) if words[at] in ("(", "[", "{") else at + 1
            if not name or words[at : at + 1] != [","]:
                return
            at, name = at + 1, None
        else:
            head = head - {"const"} if word == "*" else head | {word}
            name = tokens[at] if is_name(word) and word not in _MARKS else name
            at += 1


def _kernels_that_reach(name: str, functions: Sequence[_Function]) -> set[str]:
    names = {name}
    while more := {f.name for f in functions if not f.is_kernel and f.uses & names} - names:
        names |= more
    return {f.name for f in functions if f.is_kernel and f.uses & names}


def problems(preprocessed: str, kernel: Kernel) -> Iterator[str]:
    """Lines like a compiler's, for a build of `kernel`."""
    tokens = list(building_entry.tokens_of(preprocessed))
    words = [token.text for token in tokens]
    marks = (at for at, word in enumerate(words) if word in _MARKS)
    found = [each for at in marks for each in _declared(tokens, words, at)]
    functions = [each for each in found if isinstance(each, _Function)]
    variables = {each.name: each for each in found if isinstance(each, _Variable)}
    own = kernel.name.rpartition("::")[2]
    for (name, line, file), head, has_value in variables.values():
        users = _kernels_that_reach(name, functions)
        problem = None
        if _SHARED in head:
            if has_value:
                problem = "is __shared__, and so cannot have an initial value: assign it"
        elif own not in users or "extern" in head:
            continue
        elif _CONSTANT in head:
            if not has_value:
                problem = "has no value, and the host cannot set one: give it one, or pass a buffer"
        elif len(users) > 1 and head.isdisjoint({"const", "constexpr"}):
            problem = (
                f"is used by {' and '.join(sorted(users))}, and each kernel would have its own "
                "copy: pass a buffer, or make it const"
            )
        if problem:
            yield f"{file[1:-1]}:{line}: {name} {problem}"
