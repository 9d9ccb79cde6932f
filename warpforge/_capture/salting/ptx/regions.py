"""Which loops and waits of a kernel are timed, and the counters that their cycles go to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from . import opcodes
from .flow import Block, Flow, Loop
from .parsing import Instruction
from .places import Line, Lines, Place
from .plan import MOST_REGIONS, Plan

_PHASES = ("other", "loops", "barriers")
_LOOPS_FIRST = 4
_LONGEST_SPIN = 48
# A warp goes on past a barrier, and waits only when it comes to an access. So the clock is read
# after one, which no lane takes part in, for a reason that ptxas cannot see.
_SETTLE = """mov.u32 %wf_a, %nctaid.z;
    setp.eq.u32 %wf_p, %wf_a, 0;
    @%wf_p st.volatile.shared.u32 [%wf_a], 0;"""


class Tally(NamedTuple):
    """One register. Phases and regions are sums of these, so a mark adds to only one."""

    kind: str
    region: int | None
    in_loop: bool


class Counts(NamedTuple):
    code: str  # Fills %wf_count1 and on, and takes the phases from the whole in %wf_count0.
    has_only_the_whole: bool


class _Stretch(NamedTuple):
    place: Place
    depth: int
    what: Loop | list[Instruction]


@dataclass
class Timers:
    regions: list[Place]
    is_lean: bool
    phases: tuple[str, ...]
    registers: dict[Tally, str] = field(default_factory=dict)
    loops: dict[Loop, str] = field(default_factory=dict)
    waits: list[tuple[list[Instruction], bool, str]] = field(default_factory=list)

    def _clock(self, register: str, in_loop: bool) -> str:
        """ptxas may read %clock into a uniform register: that spares a register, but must wait."""
        if in_loop and not self.is_lean:
            return f"mov.u64 %wf_x, %clock64;\ncvt.u32.u64 {register}, %wf_x;"
        return f"mov.u32 {register}, %clock;"

    def around_waits(self) -> Iterator[tuple[list[Instruction], str, str]]:
        for run, in_loop, register in self.waits:
            after = f"""{_SETTLE if any(map(opcodes.defers, run)) else ""}
                {self._clock("%wf_now", in_loop)}
                sub.u32 %wf_now, %wf_now, %wf_then;
                add.u32 {register}, {register}, %wf_now;"""
            yield run, self._clock("%wf_then", in_loop), after

    def on_edge(self, source: Block, target: Block | None) -> str:
        before, after = source.loops, target.loops if target else ()
        steps = [
            f"{operation}.u32 {self.loops[loop]}, {self.loops[loop]}, %wf_now;"
            for operation, these, those in (("add", before, after), ("sub", after, before))
            for loop in these
            if loop in self.loops and loop not in those
        ]
        return "\n".join([self._clock("%wf_now", bool(before and after)), *steps]) if steps else ""

    def counts(self) -> Counts:
        steps = [f"mov.u32 %wf_count{index}, 0;" for index in range(1, len(_PHASES) + MOST_REGIONS)]
        for tally, register in self.registers.items():
            terms = [] if tally.region is None else [("add", len(self.phases) + tally.region)]
            if tally.kind == "barrier":
                terms += [("add", 2), ("sub", 1 if tally.in_loop else 0)]
            elif not tally.in_loop:
                terms += [("add", 1), ("sub", 0)]
            steps += [f"{how}.u32 %wf_count{to}, %wf_count{to}, {register};" for how, to in terms]
        return Counts("\n".join(steps), not self.registers)


def _poll(loop: Loop) -> Instruction | None:
    """The mbarrier wait, if repeating it is all that the loop does."""
    code = [each for block in loop.blocks for each in block.instructions]
    if len(code) > _LONGEST_SPIN or not all(map(opcodes.idles, code)):
        return None
    return next(filter(opcodes.polls, code), None)


def _line(loop: Loop, lines: Lines) -> Line:
    """Compilers give the line of the `for` to the branch that decides on another turn."""
    own = set(loop.blocks)

    def rank(block: Block) -> tuple[bool, bool, bool]:
        return (
            bool(lines.of(block.instructions[-1].location).number),
            block.leaves or not own.issuperset(block.successors),
            any(
                loop.headers.intersection([to] if to.instructions else [to, *to.successors])
                for to in block.successors
            ),
        )

    deciding = max((block for block in loop.blocks if block.instructions), key=rank)
    return lines.of(deciding.instructions[-1].location)


def _stretches(flow: Flow, lines: Lines, tensor_waits: bool) -> Iterator[_Stretch]:
    spinning: set[Block] = set()
    places: dict[Loop, Place] = {}
    for loop in flow.loops:
        if loop.blocks[0] in spinning:
            continue
        if poll := _poll(loop):
            spinning.update(loop.blocks)
            place = Place("barrier", lines.of(poll.location), poll.opcode)
            yield _Stretch(place, loop.depth - 1, loop)
            continue
        place = places[loop] = Place("loop", _line(loop, lines), "")
        # A region would count twice what is nested in it.
        if all(places[outer] != place for outer in loop.blocks[0].loops[: loop.depth - 1]):
            yield _Stretch(place, loop.depth - 1, loop)
    for block in flow.blocks:
        run: list[Instruction] = []
        for each in [] if block in spinning else block.instructions:
            if not opcodes.waits(each) or (each.base == "wgmma" and not tensor_waits):
                run = []
            elif run and lines.of(run[0].location) == lines.of(each.location):
                run.append(each)
            else:
                run = [each]
                place = Place("barrier", lines.of(each.location), each.opcode)
                yield _Stretch(place, len(block.loops), run)


def _ranked(stretches: list[_Stretch]) -> list[Place]:
    """The outer and larger loops, then the deepest and commonest waits, then the other loops."""
    times = Counter(each.place for each in stretches)

    def size(each: _Stretch) -> int:
        blocks = each.what.blocks if isinstance(each.what, Loop) else []
        return sum(len(block.instructions) for block in blocks)

    loops = [each for each in stretches if each.place.kind == "loop"]
    loops.sort(key=lambda each: (each.depth, -size(each)))
    waits = [each for each in stretches if each.place.kind == "barrier"]
    waits.sort(key=lambda each: (-each.depth, -times[each.place]))
    first = list(dict.fromkeys(each.place for each in loops))[:_LOOPS_FIRST]
    hot = [each for each in waits if each.depth]
    return list(dict.fromkeys([*first, *(each.place for each in hot + loops + waits)]))


def choose(flow: Flow, lines: Lines, plan: Plan) -> Timers:
    found = _stretches(flow, lines, plan.tensor_waits)
    stretches = [each for each in found if plan.waits or each.place.kind == "loop"]
    chosen = sorted(_ranked(stretches)[: plan.most_regions], key=lambda place: place.line)
    timers = Timers(chosen, plan.is_lean, _PHASES if plan.waits else _PHASES[:-1])
    for place, depth, what in stretches:
        region = timers.regions.index(place) if place in timers.regions else None
        if place.kind == "loop" and depth and region is None:
            continue
        tally = Tally(place.kind, region, depth > 0)
        register = timers.registers.setdefault(tally, f"%wf_spent{len(timers.registers)}")
        if isinstance(what, Loop):
            timers.loops[what] = register
        else:
            timers.waits.append((what, depth > 0, register))
    return timers
