"""Writes a function out as its plan has it.

The compiler's labels, directives and instructions keep their order, and sp is never touched, so
its debugging information stays true. Only branches, jumps, calls and returns are replaced. The
assembler lengthens a branch that no longer reaches.
"""

import dataclasses
import itertools
import re

from warpforge._backends.vortex.divergence import errata, flow, isa
from warpforge._backends.vortex.divergence.calls import ENTRY, OVERFLOW, CallGraph
from warpforge._backends.vortex.divergence.flow import Block
from warpforge._backends.vortex.divergence.isa import GOES, MASK, SAVED, TICKET
from warpforge._backends.vortex.divergence.listing import Statement
from warpforge._backends.vortex.divergence.schedule import (
    Apart,
    Behind,
    Door,
    Plan,
    Release,
    Together,
    Way,
)

_ACTIVE_LANES = "0xcc4"
_WAKE_ALL = isa.WarpControl.TMC.written(MASK)
# Leaves on the lanes where GOES is 1, or turns all on if there are none. Either way, GOES is then
# the same in all that are on.
_NARROW = isa.WarpControl.PRED.written(GOES, MASK)
_SOME_GO = isa.Condition("ne", GOES, "zero")


@dataclasses.dataclass(frozen=True)
class _Label:
    name: str


@dataclasses.dataclass(frozen=True)
class _Jump:
    """To `onward`, but to `taken` if there is a condition and it holds."""

    onward: str
    condition: isa.Condition | None = None
    taken: str = ""


_Line = str | Statement | _Label | _Jump


def function(plan: Plan, graph: CallGraph, xlen: int, number: int) -> str:
    return _Writer(plan, graph, xlen, f".Lwf{number}").text()


class _Writer:
    def __init__(self, plan: Plan, graph: CallGraph, xlen: int, prefix: str) -> None:
        self._plan, self._graph, self._prefix = plan, graph, prefix
        self._word = xlen // 8
        self._load, self._store = ("ld", "sd") if xlen == 64 else ("lw", "sw")
        self._lines: list[_Line] = []
        self._saves = False
        text = "".join(each.text for block in plan.flow.blocks for each in block.statements)
        self._anchors = set(re.findall(r"%pcrel_lo\(\s*([\w.$]+)", text))

    def text(self) -> str:
        whole = self._plan.flow
        returning = [b for b in whole.blocks if b.last is not None and b.last.op == "ret"]
        before_exit = (returning or whole.blocks)[-1]
        for block in whole.blocks:
            self._block(block)
            if block is before_exit:
                self._block(whole.exit)
        # After the directives that open the function, so that its unwinding table covers it.
        opening = next(
            number
            for number, line in enumerate(self._lines)
            if not isinstance(line, Statement) or line.is_instruction
        )
        self._lines[opening:opening] = self._start(whole.head.label)
        return _written([whole.head, *self._lines, *whole.tail])

    def _start(self, name: str) -> list[_Line]:
        lines: list[_Line] = []
        if name == ENTRY and (self._saves or self._plan.uniform_arguments):
            lines += [f"li {SAVED}, {-isa.STACK_BYTES}", f"add {SAVED}, {SAVED}, sp"]
        elif needed := self._graph.stack_check(name):
            # Lanes that run together have made the same calls, so they agree.
            enough, too_deep = f"{self._prefix}_enough", f"{self._prefix}_too_deep"
            lines += [f"li {GOES}, {needed}", f"add {GOES}, {GOES}, {SAVED}"]
            lines += [_Jump(too_deep, isa.Condition("geu", "sp", GOES), enough)]
            lines += [_Label(too_deep), f"tail {OVERFLOW}", _Label(enough)]
        if self._plan.uses_mask:
            lines.append(f"csrr {MASK}, {_ACTIVE_LANES}")
        return lines

    def _label(self, block: Block, door: Door) -> str:
        # A latch has no code, so the warp may as well go straight on.
        ending = self._plan.endings.get(block)
        if door is Door.CHECK and len(self._plan.waiting(block, door)) < 2:
            door = Door.RUN
        if door is Door.RUN and _is_latch(block) and isinstance(ending, Together):
            way = ending.onward
            if way.door is Door.RUN and self._plan.rank[way.block] < self._plan.rank[block]:
                return self._name(way.block, door)
        return self._name(block, door)

    def _name(self, block: Block, door: Door) -> str:
        return f"{self._prefix}_{self._plan.rank[block]}_{door.name.lower()}"

    def _may_lead(self, statement: Statement) -> bool:
        """Whether code may be put after it. The label of an `auipc` must stay on it."""
        return not statement.is_instruction and statement.label not in self._anchors

    def _block(self, block: Block) -> None:
        plan, lines = self._plan, self._lines
        if block not in plan.rank:
            lines += block.statements
            return
        code = len(list(itertools.takewhile(self._may_lead, block.statements)))
        lines += block.statements[:code]
        if waiting := plan.waiting(block, Door.CHECK):
            lines += [_Label(self._name(block, Door.WAKE)), _WAKE_ALL]
        if len(waiting) > 1:
            lines.append(_Label(self._name(block, Door.CHECK)))
            if ticket := plan.tickets[block]:
                lines += [f"xori {GOES}, {TICKET}, {ticket}", f"seqz {GOES}, {GOES}"]
            else:
                lines.append(f"seqz {GOES}, {TICKET}")
            nobody = self._label(waiting[1], Door.CHECK)
            lines += [_NARROW, _Jump(nobody, _SOME_GO, self._label(block, Door.RUN))]
        lines.append(_Label(self._name(block, Door.RUN)))
        for statement in block.statements[code:]:
            if flow.callee(statement) is None:
                lines += errata.avoided(statement)
            else:
                self._call(statement, bool(plan.waiting(block, Door.RUN)))
        if block is plan.flow.exit:
            lines.append("ret")
        else:
            self._end(block)

    def _end(self, block: Block) -> None:
        lines, condition = self._lines, block.condition
        match self._plan.endings[block]:
            case Together(onward, taken) if condition and taken:
                # Lanes that run on have no use for a ticket, so they may be given the other's.
                if onward.ticket in self._plan.tickets and taken.ticket in self._plan.tickets:
                    self._choose_ticket(block, condition)
                else:
                    self._give_ticket(onward.ticket)
                    self._give_ticket(taken.ticket)
                lines.append(_Jump(self._to(onward), condition, self._to(taken)))
            case Together(onward):
                self._give_ticket(onward.ticket)
                lines.append(_Jump(self._to(onward)))
            case Apart(first, otherwise) if condition:
                lines += (condition if first is block.taken else condition.opposite()).computed(
                    GOES
                )
                self._give_ticket(otherwise.ticket)
                runs = self._label(first, Door.RUN)
                lines += [_NARROW, _Jump(self._to(otherwise), _SOME_GO, runs)]
            case Behind(way) if condition:
                self._choose_ticket(block, condition)
                lines.append(_Jump(self._to(way)))
            case Release(gather, way):
                self._give_ticket(way.ticket)
                lines += [_WAKE_ALL, f"andi {TICKET}, {TICKET}, {~gather.value}"]
                lines.append(_Jump(self._to(way)))

    def _to(self, way: Way) -> str:
        return self._label(way.block, way.door)

    def _give_ticket(self, block: Block | None) -> None:
        if block in self._plan.tickets:
            self._lines.append(f"li {TICKET}, {self._plan.tickets[block]}")

    def _choose_ticket(self, block: Block, condition: isa.Condition) -> None:
        onward, taken = (self._plan.tickets[each] for each in block.successors)
        if condition.relation.startswith("ge"):
            condition, onward, taken = condition.opposite(), taken, onward
        self._lines += condition.computed(TICKET)
        if onward ^ taken != 1:
            self._lines += [f"neg {TICKET}, {TICKET}", f"andi {TICKET}, {TICKET}, {onward ^ taken}"]
        if onward:
            self._lines.append(f"xori {TICKET}, {TICKET}, {onward}")

    def _call(self, call: Statement, others_wait: bool) -> None:
        """A callee changes only the registers of the lanes that call it, and they save MASK."""
        lines, graph = self._lines, self._graph
        spoils = self._plan.uses_mask and graph.spoils_mask(call)
        kept = [MASK] * (spoils and others_wait) + ["ra"] * (call.op == "tail")
        if call.op == "tail":
            call = call.changed("call", *call.operands)
        if graph.lane_by_lane(call):
            lines.append(f"csrr {GOES}, {_ACTIVE_LANES}")
            kept.append(GOES)
        size = len(kept) * self._word
        self._saves |= bool(kept)
        slots = {name: f"{n * self._word}({SAVED})" for n, name in enumerate(kept)}
        lines += [f"{self._store} {name}, {slot}" for name, slot in slots.items()]
        lines += [f"addi {SAVED}, {SAVED}, {size}"] * bool(kept)
        if GOES in kept:
            self._lane_by_lane(call)
        else:
            lines.append(call)
        lines += [f"addi {SAVED}, {SAVED}, {-size}"] * bool(kept)
        lines += [f"{self._load} {name}, {slots[name]}" for name in kept if name != GOES]
        if spoils and not others_wait:
            lines.append(f"csrr {MASK}, {_ACTIVE_LANES}")

    def _lane_by_lane(self, call: Statement) -> None:
        """GOES holds the lanes that are left. All the callers are on the top of the saved masks."""
        again = f"{self._prefix}_lane{len(self._lines)}"
        self._lines += [
            _Label(again),
            f"neg {TICKET}, {GOES}",
            f"and {GOES}, {GOES}, {TICKET}",
            isa.WarpControl.TMC.written(GOES),
            call,
            f"{self._load} {TICKET}, {-self._word}({SAVED})",
            f"csrr {GOES}, {_ACTIVE_LANES}",
            f"slli {GOES}, {GOES}, 1",
            f"neg {GOES}, {GOES}",
            f"and {GOES}, {GOES}, {TICKET}",
            _Jump(f"{again}_done", _SOME_GO, again),
            _Label(f"{again}_done"),
            isa.WarpControl.TMC.written(TICKET),
        ]


def _is_latch(block: Block) -> bool:
    return not block.statements and not block.gather and block.last is None


def _written(lines: list[_Line]) -> str:
    """The text, without the jumps that are never reached or that go to what follows anyway."""
    used = {name for line in lines if isinstance(line, _Jump) for name in (line.onward, line.taken)}
    live: list[_Line] = []
    reached = True
    for line in lines:
        reached |= isinstance(line, _Label) and line.name in used
        if isinstance(line, Statement) or reached:
            live.append(line)
        reached &= not isinstance(line, _Jump)
    backwards: list[str] = []
    next_labels: set[str] = set()
    for line in reversed(live):
        if isinstance(line, _Label):
            next_labels.add(line.name)
            backwards += [f"{line.name}:"] * (line.name in used)
        elif isinstance(line, Statement):
            next_labels = set() if line.is_instruction else next_labels
            backwards.append(line.text)
        elif code := [line] if isinstance(line, str) else _jump(line, next_labels):
            next_labels = set()
            backwards += (f"\t{text}" for text in reversed(code))
    return "\n".join(reversed(backwards)) + "\n"


def _jump(jump: _Jump, next_labels: set[str]) -> list[str]:
    onward = [] if jump.onward in next_labels else [f"j {jump.onward}"]
    if jump.condition is None or jump.taken == jump.onward:
        return onward
    if jump.taken in next_labels:
        return [jump.condition.opposite().branch(jump.onward)] if onward else []
    return [jump.condition.branch(jump.taken), *onward]
