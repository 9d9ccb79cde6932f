"""A compiler's assembly, read as statements and functions."""

import dataclasses
import re
from collections.abc import Iterator

from warpforge._backends.vortex.errors import Status, VortexError

SYMBOL = re.compile(r"(?<![\w.$%@])(?:[^\W\d]|[.$])[\w.$]*")
_PIECE = re.compile(r'"(?:\\.|[^"\\])*"|#.*|/\*.*?\*/|;|[^"#;/]+|.')
_LABEL = re.compile(r'\s*([\w.$]+|"[^"]+"):')
_NUMBERED = re.compile(r"(?<![\w.$])(\d+)([bf])\b")
_QUOTED = re.compile(r'"((?:\\.|[^"\\])*)"')
_BY_HAND = {
    "#APP": True,
    "#NO_APP": False,
    "# Start of file scope inline assembly": True,
    "# End of file scope inline assembly": False,
}
_SECTIONS = {".text", ".data", ".bss", ".section", ".pushsection"}


@dataclasses.dataclass(frozen=True)
class Statement:
    """One label, directive or instruction."""

    text: str
    label: str = ""
    op: str = ""
    operands: tuple[str, ...] = ()
    place: str = ""
    section: str = ".text"
    by_hand: bool = False

    @property
    def is_instruction(self) -> bool:
        return self.op == ".insn" or self.op[:1] not in ("", ".")

    def changed(self, op: str, *operands: str) -> "Statement":
        text = f"\t{op}\t{', '.join(operands)}"
        return dataclasses.replace(self, text=text, op=op, operands=operands)

    def relabelled(self, label: str) -> "Statement":
        return dataclasses.replace(self, text=f"{label}:", label=label)

    def refusal(self, problem: str) -> VortexError:
        return VortexError(f"{self.place or 'the kernel'}: {problem}", Status.INVALID_IMAGE)

    @property
    def shown(self) -> str:
        return f"`{' '.join(self.text.split())}`"


@dataclasses.dataclass(frozen=True)
class Function:
    """From a function's label to its `.size`."""

    name: str
    body: list[Statement]


@dataclasses.dataclass(frozen=True)
class Unit:
    parts: list[Function | Statement]
    aliases: dict[str, str]
    macros: set[str]


def parse(assembly: str) -> Unit:
    unit = Unit([], {}, set())
    announced: set[str] = set()
    current: Function | None = None
    for statement in _statements(assembly):
        first = statement.operands[0] if statement.operands else ""
        if statement.op == ".type" and statement.operands[-1].endswith("function"):
            announced.add(first)
        elif statement.op == ".macro":
            unit.macros.add(first.split()[0].lower())
        elif statement.op in (".set", ".equ") and len(statement.operands) == 2:
            unit.aliases[first] = statement.operands[1]
        if current is None and statement.label in announced and not statement.by_hand:
            current = Function(statement.label, [])
            unit.parts.append(current)
        elif current is not None and statement.op == ".size" and first == current.name:
            current.body[:] = _name_numbered_labels(current.body, len(unit.parts))
            current = None
        (unit.parts if current is None else current.body).append(statement)
    if current is not None:
        raise current.body[-1].refusal(f"the assembly ends inside {current.name}")
    return unit


def _statements(assembly: str) -> Iterator[Statement]:
    files: dict[str, str] = {}
    place, by_hand = "", False
    section, previous = ".text", ".text"
    pushed: list[tuple[str, str]] = []
    for line in assembly.split("\n"):
        by_hand = _BY_HAND.get(line.strip(), by_hand)
        for text in _split(line):
            while found := _LABEL.match(text):
                yield Statement(f"{found[1]}:", found[1], "", (), place, section, by_hand)
                text = text[found.end() :]
            if not (text := text.strip()):
                continue
            op, rest = (*text.split(None, 1), "")[:2]
            if rest.startswith("="):
                op, rest = ".set", f"{op},{rest[1:]}"
            op = op.lower()
            operands = tuple(part.strip() for part in rest.split(",")) if rest else ()
            if op == ".file" and rest[:1].isdigit():
                files[rest.split()[0]] = _QUOTED.findall(rest)[-1]
            elif op == ".loc":
                number, row = rest.split()[:2]
                place = f"{files.get(number, '?')}:{row}" if row != "0" else place
            elif op in _SECTIONS:
                if op == ".pushsection":
                    pushed.append((section, previous))
                previous, section = section, operands[0].strip('"') if "section" in op else op
            elif op == ".popsection" and pushed:
                section, previous = pushed.pop()
            elif op == ".previous":
                section, previous = previous, section
            yield Statement(f"\t{text}", "", op, operands, place, section, by_hand)


def _split(line: str) -> list[str]:
    """The statements of a line, without comments."""
    if "#" not in line and ";" not in line and "/*" not in line:
        return [line]
    texts = [""]
    for piece in _PIECE.findall(line):
        if piece == ";":
            texts.append("")
        elif not piece.startswith(("#", "/*")):
            texts[-1] += piece
    return texts


def _name_numbered_labels(body: list[Statement], function: int) -> list[Statement]:
    """Gives each `1:` a name of its own, which `1b` and `1f` then use."""
    seen: dict[str, int] = {}

    def name(number: str, ahead: bool = False) -> str:
        return f".Lwf{function}_n{number}_{seen.get(number, 0) + ahead}"

    named = []
    for statement in body:
        if statement.label.isdigit():
            seen[statement.label] = seen.get(statement.label, 0) + 1
            statement = statement.relabelled(name(statement.label))
        elif '"' not in statement.text and _NUMBERED.search(statement.text):
            operands = (
                _NUMBERED.sub(lambda found: name(found[1], found[2] == "f"), operand)
                for operand in statement.operands
            )
            statement = statement.changed(statement.op, *operands)
        named.append(statement)
    return named
