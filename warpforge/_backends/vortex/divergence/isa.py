"""What the pass must know of RISC-V's instructions, and of Vortex's."""

import dataclasses
import enum
import re

from warpforge._backends.vortex.divergence.listing import SYMBOL, Statement

REGISTERS = [
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{n}" for n in range(8)),
    *(f"s{n}" for n in range(2, 12)),
    *(f"t{n}" for n in range(3, 7)),
]
_FLOATS = [
    *(f"ft{n}" for n in range(8)),
    *("fs0", "fs1"),
    *(f"fa{n}" for n in range(8)),
    *(f"fs{n}" for n in range(2, 12)),
    *(f"ft{n}" for n in range(8, 12)),
]
_NAMES = {
    "fp": "s0",
    **{name: name for name in (*REGISTERS, *_FLOATS)},
    **{f"x{n}": name for n, name in enumerate(REGISTERS)},
    **{f"f{n}": name for n, name in enumerate(_FLOATS)},
}

MASK = "t4"  # The lanes that entered the function.
TICKET = "t5"  # Where a lane waits.
GOES = "t6"  # Whether a lane runs next. It is 0 in every lane that waits.
SAVED = "s9"  # The top of a small stack of masks.
RESERVED = (MASK, TICKET, GOES, SAVED)

# As kernels/vortex/machine.h has them.
STACK_BYTES = 8192
SET_FOR_A_WARP = frozenset({"zero", "gp", "tp", "s10"})

ARGUMENTS = frozenset(f"{kind}{n}" for kind in ("a", "fa") for n in range(8))
CALL_CLOBBERS = frozenset(name for name in _NAMES.values() if re.fullmatch(r"ra|f?[at]\d+", name))

_WARP_CSRS = {0x340, 0xCC1, 0xCC2, 0xFC0, 0xFC1, 0xFC2, 0xFC3}
_STORE = re.compile(r"f?s[bhwd]")
_LOAD = re.compile(r"l[bhw]u?|ld|fl[hwd]")
_ARITHMETIC = re.compile(
    r"(add|sub|sll|srl|sra|and|or|xor|ror|rol)i?w?|slti?u?|sgtu?|s(eq|ne|lt|gt)z|mv|not|negw?"
    r"|li|lui|auipc|l?la|[sz]ext\.[bhw]|mul(w|h|hu|hsu)?|(div|rem)u?w?|(min|max)u?|andn|orn|xnor"
    r"|sh[123]add|czero\.(eq|ne)z"
    r"|f(add|sub|mul|div|sqrt|min|max|n?madd|n?msub|sgnj[nx]?|neg|abs|mv|cvt|eq|[lg][te]|class)\..*"
)

_LINEAR = {"mv": (1,), "addi": (1,), "add": (1, 1), "sub": (1, -1), "neg": (-1,)}

# Each comparison as one of four, and whether its operands change places.
_COMPARISONS = {
    **{name: (name, False) for name in ("eq", "ne", "lt", "ge", "ltu", "geu")},
    "gt": ("lt", True),
    "le": ("ge", True),
    "gtu": ("ltu", True),
    "leu": ("geu", True),
}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "ltu": "geu", "geu": "ltu"}


class WarpControl(enum.IntEnum):
    """Vortex's instructions, by their funct3 under the opcode custom-0."""

    TMC = 0
    WSPAWN = 1
    SPLIT = 2
    JOIN = 3
    BAR = 4
    PRED = 5

    def written(self, first: str, second: str = "zero") -> str:
        return f".insn r 0x0b, {self.value}, 0, zero, {first}, {second}"


@dataclasses.dataclass(frozen=True)
class Condition:
    relation: str
    left: str
    right: str

    def opposite(self) -> "Condition":
        return Condition(_OPPOSITES[self.relation], self.left, self.right)

    def branch(self, label: str) -> str:
        return f"b{self.relation} {self.left}, {self.right}, {label}"

    def computed(self, into: str) -> list[str]:
        """Instructions that make `into` 1 where this holds, and 0 elsewhere."""
        if self.relation in ("eq", "ne"):
            if "zero" in (self.left, self.right):
                other = self.left if self.right == "zero" else self.right
                return [f"s{self.relation}z {into}, {other}"]
            return [f"xor {into}, {self.left}, {self.right}", f"s{self.relation}z {into}, {into}"]
        less = f"slt{self.relation[2:]} {into}, {self.left}, {self.right}"
        return [less] if self.relation.startswith("lt") else [less, f"xori {into}, {into}, 1"]


@dataclasses.dataclass(frozen=True)
class Effect:
    """The places that are written, and with what.

    That is the sum of `terms`, each a place and its factor, and of something uniform. Or it depends
    only on `reads`. With neither, it may be anything.
    """

    writes: frozenset[str]
    reads: frozenset[str] | None = None
    terms: tuple[tuple[str, int], ...] | None = None


def is_load(statement: Statement) -> bool:
    return bool(_LOAD.fullmatch(statement.op))


def is_store(statement: Statement) -> bool:
    return bool(_STORE.fullmatch(statement.op))


def register(operand: str) -> str | None:
    return _NAMES.get(operand)


def registers(statement: Statement) -> list[str]:
    """Those that an instruction names. A variable, too, may be called `a0`."""
    found = []
    operands = list(statement.operands)
    if _names_a_variable(statement):
        del operands[1]
    for operand in operands:
        base = re.fullmatch(r"(?!%\w+\([^()]*\)$).*\(\s*(\w+)\s*\)", operand)
        if name := _NAMES.get(base[1] if base else operand):
            found.append(name)
    return found


def _names_a_variable(statement: Statement) -> bool:
    """As `lla a0, x` does, and `sw a0, x, t0`, which makes the address in t0."""
    op, operands = statement.op, statement.operands
    addresses = op in ("la", "lla") or _LOAD.fullmatch(op) or _STORE.fullmatch(op)
    return bool(addresses) and len(operands) > 1 and not operands[1].endswith(")")


def condition(statement: Statement) -> Condition | None:
    """What a conditional branch tests, or None for any other instruction."""
    name = statement.op.removesuffix("z")
    if name[:1] != "b" or name[1:] not in _COMPARISONS:
        return None
    sides = [_NAMES.get(operand, "") for operand in statement.operands[:-1]]
    sides += ["zero"] * (name != statement.op)
    if len(sides) != 2 or not all(sides):
        raise statement.refusal(f"{statement.shown} is not a branch that RISC-V has")
    relation, swapped = _COMPARISONS[name[1:]]
    return Condition(relation, *(sides[::-1] if swapped else sides))


def warp_control(statement: Statement) -> WarpControl | None:
    if statement.op != ".insn" or len(statement.operands) != 6:
        return None
    opcode, funct3, funct7 = statement.operands[0].split()[-1], *statement.operands[1:3]
    if opcode.upper() != "CUSTOM_0" and number(opcode) != 0x0B:
        return None
    if number(funct3) is None or number(funct7) is None:
        raise statement.refusal(f"write the fields of {statement.shown} as plain numbers")
    known = number(funct7) == 0 and int(funct3, 0) <= WarpControl.PRED
    return WarpControl(int(funct3, 0)) if known else None


def effect(statement: Statement) -> Effect:
    """Of an instruction that neither jumps nor calls."""
    op, named = statement.op, registers(statement)
    if op == ".insn":
        return Effect(frozenset(named[:1]))
    if _STORE.fullmatch(op):
        return Effect(frozenset(named[1:] if len(statement.operands) == 3 else ()))
    if _names_a_variable(statement):
        return Effect(frozenset(named), frozenset())
    if factors := _factors(statement):
        return Effect(frozenset(named[:1]), terms=tuple(zip(named[1:], factors, strict=False)))
    # All lanes load at one moment, so one address gives one value. No two lanes share a stack.
    if _LOAD.fullmatch(op) or _ARITHMETIC.fullmatch(op):
        return Effect(frozenset(named[:1]), frozenset(named[1:]))
    if op == "csrr" and (
        statement.operands[-1] == "mscratch" or number(statement.operands[-1]) in _WARP_CSRS
    ):
        return Effect(frozenset(named), frozenset())
    return Effect(CALL_CLOBBERS if op == "ecall" else frozenset(named))


def _factors(statement: Statement) -> tuple[int, ...]:
    """By which a linear instruction multiplies its source registers."""
    if statement.op == "slli" and (shift := number(statement.operands[-1])) is not None:
        return (1 << shift % 64,)
    return _LINEAR.get(statement.op, ())


def symbols(statement: Statement) -> list[str]:
    return [name for operand in statement.operands for name in SYMBOL.findall(operand)]


def number(text: str) -> int | None:
    try:
        return int(text, 0)
    except ValueError:
        return None
