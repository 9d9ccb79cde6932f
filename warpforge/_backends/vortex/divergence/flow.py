"""A function's blocks, and the ways between them."""

import dataclasses
import enum
import re

from warpforge._backends.vortex.divergence import isa
from warpforge._backends.vortex.divergence.listing import Statement

_END_OF_GATHERED = "__wf_gathered"
# Directives that make code which the pass would not see.
_HIDES_CODE = re.compile(
    r"\.(macro|rept|irpc?|if\w*|include|incbin|[248]?byte|half|short|d?word|long|int|quad|fill"
    r"|ascii|asciz|string|zero|space|skip|org|subsection)"
)
_PLAIN_FORMATS = re.compile(r"(r4?|i|s|u) +(?!(0x6[37f]|99|103|111|BRANCH|JALR?)$)\w+", re.I)


class Gather(enum.IntEnum):
    """What lanes are held for (see barrier.h). The value is a bit of a held lane's ticket."""

    WARP = 512
    BLOCK = 1024


_MARKS = {"__wf_gather_warp": Gather.WARP, "__wf_gather_block": Gather.BLOCK}


@dataclasses.dataclass(eq=False)
class Block:
    """Lanes go on to `taken` where `condition` holds, and otherwise to `onward`."""

    statements: list[Statement] = dataclasses.field(default_factory=list)
    onward: "Block | None" = None
    condition: isa.Condition | None = None
    taken: "Block | None" = None
    gather: Gather | None = None
    last: Statement | None = None  # The jump, branch or return that ended it.

    @property
    def successors(self) -> "list[Block]":
        return [block for block in (self.onward, self.taken) if block is not None]


@dataclasses.dataclass(frozen=True)
class Flow:
    """`blocks` are in the text's order, from `head` to `tail`. `exit` is the one return."""

    head: Statement
    blocks: list[Block]
    tail: list[Statement]
    exit: Block


def callee(statement: Statement) -> str | None:
    """The symbol that a normalised statement calls, "" for a call by pointer, or else None."""
    if statement.op in ("call", "tail"):
        return statement.operands[0].removesuffix("@plt")
    return "" if statement.op == "jalr" else None


def gather(statement: Statement) -> Gather | None:
    return _MARKS.get(callee(statement) or "")


def is_mark(statement: Statement) -> bool:
    return callee(statement) in (*_MARKS, _END_OF_GATHERED)


def normalise(body: list[Statement], macros: set[str]) -> list[Statement]:
    """Leaves one spelling each of jump, call and return, and refuses what cannot be followed.

    What is in another section loses its `op`, and so is only text from here on.
    """
    labels = {statement.label for statement in body[1:]}
    result = []
    for statement in body:
        if statement.section != body[0].section:
            statement = dataclasses.replace(statement, op="", label="")
        elif _HIDES_CODE.fullmatch(statement.op) or statement.op in macros:
            raise statement.refusal(
                f"{statement.shown} may hide a branch: write plain instructions or `.insn`"
            )
        elif statement.is_instruction:
            statement = _normal(statement, labels)
        result.append(statement)
    return result


def _normal(statement: Statement, labels: set[str]) -> Statement:
    op, operands = statement.op, statement.operands
    if op.startswith("c.") or (op == ".insn" and not _PLAIN_FORMATS.fullmatch(operands[0])):
        raise statement.refusal(f"{statement.shown} cannot be followed: use its usual mnemonic")
    linked = [isa.register(operand) for operand in operands[:1]]
    if op in ("jal", "call") and len(operands) == 2 and linked in (["zero"], ["ra"]):
        op, operands = "call" if linked == ["ra"] else "j", operands[1:]
    if op in ("j", "jump") and operands:
        return statement.changed("j" if operands[0] in labels else "tail", operands[0])
    if op in ("jal", "call") and len(operands) == 1 and operands[0] not in labels:
        return statement.changed("call", operands[0])
    if op == "jr" and linked == ["ra"] and len(operands) == 1:
        return statement.changed("ret")
    if op == "jalr" and (len(operands) == 1 or linked == ["ra"]):
        return statement
    if op in ("jr", "jalr", "jal", "call", "mret", "sret"):
        raise statement.refusal(
            f"lanes cannot go separate ways at {statement.shown}: "
            "use a switch in place of a computed goto, and make no tail call by pointer"
        )
    if isa.condition(statement) and operands[-1] not in labels:
        raise statement.refusal(f"{statement.shown} must go to a label in the same function")
    return statement


def build(body: list[Statement]) -> Flow:
    """Of a normalised body."""
    end = max((n for n, each in enumerate(body) if each.is_instruction), default=0) + 1
    leaving = Block()
    blocks = _cut(body[1:end])
    labelled = {
        statement.label: block
        for block in blocks
        for statement in block.statements
        if statement.label
    }
    # Code runs off the end, or jumps to it, only after a call that does not return.
    for block, following in zip(blocks, [*blocks[1:], leaving], strict=True):
        block.onward = following
        if block.last is None:
            continue
        if block.last.op == "ret":
            block.onward = leaving
        elif block.last.op == "j":
            block.onward = labelled.get(block.last.operands[0], leaving)
        elif (taken := labelled.get(block.last.operands[-1], leaving)) is not following:
            block.condition, block.taken = isa.condition(block.last), taken
    return Flow(body[0], blocks, body[end:], leaving)


def _cut(statements: list[Statement]) -> list[Block]:
    targets = {each.operands[-1] for each in statements if each.op == "j" or isa.condition(each)}
    # The first block is never a target, so that it can hold what runs once.
    blocks = [Block()]
    for statement in statements:
        block = blocks[-1]
        if block.gather:
            if callee(statement) == _END_OF_GATHERED:
                blocks.append(Block())
            else:
                block.statements.append(statement)
        elif kind := gather(statement):
            blocks.append(Block(gather=kind))
        elif statement.label in targets:
            if len(blocks) == 1 or any(each.is_instruction for each in block.statements):
                blocks.append(Block())
            blocks[-1].statements.append(statement)
        elif statement.op in ("j", "ret") or isa.condition(statement):
            block.last = statement
            blocks.append(Block())
        else:
            if statement.is_instruction and callee(statement) is None:
                _check_registers(statement)
            block.statements.append(statement)
            if statement.op == "tail":
                block.last = statement.changed("ret")
                blocks.append(Block())
    return blocks


def _check_registers(statement: Statement) -> None:
    for name in isa.registers(statement):
        if name in isa.RESERVED:
            raise statement.refusal(
                f"{statement.shown} uses {name}, and {', '.join(isa.RESERVED)} are reserved: "
                "let the compiler choose the register"
            )
