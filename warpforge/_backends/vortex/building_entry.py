"""Finds the kernels in preprocessed source, and writes the `kernel_body` that calls one.

Only names are read here. The compiler deduces the types, and checks how many there are.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from warpforge._backends.vortex.errors import Status, VortexError

STRUCT = "kernel_arguments"

MARK = "__wf_kernel__"  # What `__global__` becomes under WF_FINDING_KERNELS.
_TOKEN = re.compile(
    r"""^\#(?:line)?\ (?P<line>\d+)\ (?P<file>".*")[\ \d]*$ | ^[\ \t]*\#.*
    | (?:u8|[uUL])?R"(?P<fence>[^(\s]*)\((?s:.*?)\)(?P=fence)"
    | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | \d[\w.']* | (?:[\w$]|\\[uU])+ | :: | \S | \n""",
    re.MULTILINE | re.VERBOSE,
)
_ENTRY = re.compile(r"(?:::)?(?P<name>\w+(?:::\w+)*) *(?P<arguments><[\w :,<>*+-]*>)?")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_ATTRIBUTES = {"__attribute__", "__attribute", "alignas"}
_COMPUTED_TYPES = {"decltype", "typeof", "__typeof__", "__typeof"}
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict", "register"}
_QUALIFIERS |= {"struct", "class", "enum", "union", "typename", "template"}
_BASIC_TYPES = {"void", "bool", "char", "short", "int", "long", "signed", "unsigned", "float"}
_BASIC_TYPES |= {"double", "wchar_t", "char16_t", "char32_t", "__int128"}
_TAKEN = {"grid_dim", "block_dim", "shared_mem", STRUCT}


@dataclass(frozen=True)
class Kernel:
    name: str  # With its namespaces.
    parameters: tuple[str | None, ...]
    is_template: bool
    place: str  # As `#line` takes it.


class Token(NamedTuple):
    text: str
    line: int
    file: str


def tokens_of(preprocessed: str) -> Iterator[Token]:
    line, file = 1, '""'
    for found in _TOKEN.finditer(preprocessed):
        text = found[0]
        if found["line"]:
            line, file = int(found["line"]) - 1, found["file"]
        elif text != "\n" and not text.lstrip().startswith("#"):
            yield Token(text, line, file)
        line += text.count("\n")


def past(words: Sequence[str], at: int) -> int:
    """The index after the bracket that closes the one at `at`."""
    opener = words[at]
    at += 1
    while at < len(words) and words[at] != _CLOSERS[opener]:
        nests = words[at] in _CLOSERS and (words[at] != "<" or opener == "<")
        at = past(words, at) if nests else at + 1
    return at + 1


def is_name(word: str) -> bool:
    return word[0].isalpha() or word[0] in "_$\\"


def _parameter_name(words: Sequence[str]) -> str | None:
    """The first identifier after the type."""
    at, has_type = 0, False
    while at < len(words) and words[at] != "=":
        word = words[at]
        if word in _ATTRIBUTES | _COMPUTED_TYPES and words[at + 1 : at + 2] == ["("]:
            has_type |= word in _COMPUTED_TYPES
            at = past(words, at + 1)
            continue
        if word in "<[" or (word == "(" and words[at - 1] == ")"):
            at = past(words, at)
            continue
        if word == "::":
            has_type = False
        elif is_name(word) and word not in _QUALIFIERS:
            if has_type and word not in _BASIC_TYPES:
                return word
            has_type = True
        at += 1
    return None


def _parameters(words: Sequence[str]) -> tuple[str | None, ...]:
    if list(words) in ([], ["void"]):
        return ()
    names, start, at = [], 0, 0
    while at < len(words):
        if words[at] == ",":
            names.append(_parameter_name(words[start:at]))
            start = at + 1
        # In a default value, `<` is more likely a comparison or a shift.
        nests = words[at] in _CLOSERS and (words[at] != "<" or "=" not in words[start:at])
        at = past(words, at) if nests else at + 1
    return (*names, _parameter_name(words[start:]))


def _definition(words: Sequence[str], at: int) -> tuple[str, tuple[str | None, ...]] | None:
    """The name and parameters of the function whose mark is at `at`, unless it is only declared."""
    while at < len(words) and words[at] not in ("(", ";", "<"):
        at = past(words, at + 1) if words[at : at + 2] == ["__attribute__", "("] else at + 1
    if words[at : at + 1] != ["("]:  # A specialisation is reached through its template.
        return None
    end = past(words, at)
    if next((word for word in words[end:] if word in ("{", ";")), ";") == ";":
        return None
    first = at - 1
    while words[first - 1] == "::" and words[first - 2] not in ("void", MARK):
        first -= 2
    return "".join(words[first:at]), _parameters(words[at + 1 : end - 1])


def kernels_in(preprocessed: str) -> list[Kernel]:
    tokens = list(tokens_of(preprocessed))
    words = [token.text for token in tokens]
    kernels = []
    scopes: list[str] = []
    statement = 0
    for at, word in enumerate(words):
        if word == MARK and (found := _definition(words, at)):
            name = "::".join([*filter(None, scopes), found[0]])
            place = f"{tokens[at].line} {tokens[at].file}"
            kernels.append(Kernel(name, found[1], "template" in words[statement:at], place))
        elif word == "{":
            head = words[statement:at]
            named = head[head.index("namespace") + 1 :] if "namespace" in head else []
            scopes.append("".join(named))
        elif word == "}":
            del scopes[-1:]
        if word in ("{", "}", ";"):
            statement = at + 1
    return kernels


def _refusal(message: str) -> VortexError:
    return VortexError(message, Status.INVALID_VALUE)


def choose(kernels: Sequence[Kernel], entry: str | None, path: str) -> tuple[Kernel, str]:
    """The kernel that `entry` means, and its full name, with any template arguments."""
    if not kernels:
        raise VortexError(f"{path} defines no __global__ function", Status.INVALID_IMAGE)
    listed = ", ".join(dict.fromkeys(kernel.name for kernel in kernels))
    matches, arguments = list(kernels), ""
    if entry is not None:
        asked = _ENTRY.fullmatch(entry)
        name, arguments = (asked["name"], asked["arguments"] or "") if asked else ("", "")
        matches = [k for k in kernels if k.name == name] or [
            k for k in kernels if k.name.endswith(f"::{name}")
        ]
        if not matches:
            raise _refusal(f"{path} has no kernel {entry!r}: name one of {listed}")
    if len({kernel.name for kernel in matches}) > 1:
        raise _refusal(f"{path} has several kernels: name one of {listed}")
    kernel = matches[0]
    if len(matches) > 1:
        raise _refusal(f"{kernel.name} is overloaded in {path}: give each kernel its own name")
    if kernel.is_template and not arguments:
        raise _refusal(f"{kernel.name} is a template: name it as {kernel.name}<ARGUMENTS>")
    if arguments and not kernel.is_template:
        raise _refusal(f"{kernel.name} is not a template: leave out {arguments}")
    return kernel, kernel.name + arguments


def _members(parameters: Sequence[str | None]) -> list[str]:
    members: list[str] = []
    for index, given in enumerate(parameters):
        name = given or f"arg{index}"
        while name in _TAKEN or name in members or (name != given and name in parameters):
            name += "_"
        members.append(name)
    return members


def entry_point(kernel: Kernel, name: str) -> str:
    """C++ to follow the source. It is one line, so that its errors point at the kernel."""
    members = _members(kernel.parameters)
    types = [f"decltype(::wf::parameter<{index}>(&::{name}))" for index in range(len(members))]
    # GCC leaves some alignments out of DWARF unless the member states its own.
    fields = "".join(f"alignas({t}) {t} {m}; " for t, m in zip(types, members, strict=True))
    values = ", ".join(f"__wf_all->{member}" for member in members)
    return (
        "".join(f"#undef {word}\n" for word in (*sorted(_TAKEN), *members) if word != "defined")
        + f"#line {kernel.place}\n"
        f"static_assert(::wf::parameter_count(&::{name}) == {len(members)}, "
        '"the parameters could not be read: list them plainly"); '
        f"struct {STRUCT} {{ uint32_t grid_dim[3], block_dim[3]; uint64_t shared_mem; {fields}}}; "
        f"WF_ENTRY void kernel_body({STRUCT}* WF_UNIFORM __wf_all) "
        f"{{ ::{name}({values}); }}\n"
    )
