"""What a block's instructions leave the same in all the lanes that run them.

A fact names something that is uniform: a register, a word of the stack such as `8(sp)`, or the
difference of two of those, such as `a3-a5`. Differences matter because compilers turn
`for (i = 0; i < n; ++i)` into a pointer that runs to an end, and both then differ between lanes.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterable

from warpforge._backends.vortex.divergence import flow, isa
from warpforge._backends.vortex.divergence.listing import Statement

_SLOT = re.compile(r"(\d+)\(sp\)")
_WIDEST_STORE = 8
_MOST_RELATED = 8  # Their differences grow as the square.

# The part of a value that varies between lanes, as a sum of unknowns with their factors.
_Varying = frozenset[tuple[str, int]]
_UNIFORM: _Varying = frozenset()


@dataclasses.dataclass(frozen=True)
class Outcome:
    facts: set[str]
    written: set[str]
    passed: list[tuple[str, frozenset[str]]]  # For each call, the arguments that are uniform.

    def is_new(self, fact: str) -> bool:
        return not self.written.isdisjoint(fact.split("-"))

    def decides(self, condition: isa.Condition) -> bool:
        """Whether all lanes agree. Not for `<` on a uniform difference: one lane may wrap round."""
        sides = sorted((condition.left, condition.right))
        by_difference = condition.relation in ("eq", "ne") and "-".join(sides) in self.facts
        return by_difference or self.facts.issuperset(sides)


class Uniformity:
    """Of one function."""

    def __init__(self, blocks: Iterable[flow.Block], xlen: int) -> None:
        code = {block: [s for s in block.statements if s.is_instruction] for block in blocks}
        every = [statement for statements in code.values() for statement in statements]
        self._word = xlen // 8
        self._load, self._store = ("ld", "sd") if xlen == 64 else ("lw", "sw")
        # Once an address in the frame has been taken, any store might go there.
        self._slots: dict[str, int] = {}
        if all(map(_keeps_frame_private, every)):
            stores = (each for each in every if each.op == self._store)
            found = (_SLOT.fullmatch(each.operands[1]) for each in stores)
            self._slots = {slot[0]: int(slot[1]) for slot in found if slot}
        self._steps = {
            block: [step for statement in statements for step in self._steps_of(statement)]
            for block, statements in code.items()
        }

    def _steps_of(self, statement: Statement) -> list[tuple[str | None, isa.Effect]]:
        called = flow.callee(statement)
        if called is not None:  # A callee may overwrite the arguments that it has on the stack.
            return [(called, isa.Effect(isa.CALL_CLOBBERS.union(self._slots)))]
        effect = isa.effect(statement)
        effect = dataclasses.replace(effect, writes=effect.writes - {"zero"})
        if "sp" in effect.writes:
            return [(None, effect), (None, isa.Effect(frozenset(self._slots)))]
        place = _SLOT.fullmatch(statement.operands[-1]) if statement.operands else None
        if place is None or not self._slots:
            return [(None, effect)]
        if statement.op == self._load and place[0] in self._slots:
            return [(None, isa.Effect(effect.writes, terms=((place[0], 1),)))]
        if not isa.is_store(statement):
            return [(None, effect)]
        at, whole = int(place[1]), statement.op == self._store
        end = at + (self._word if whole else _WIDEST_STORE)
        hit = (slot for slot, start in self._slots.items() if at - self._word < start < end)
        copy = isa.Effect(frozenset({place[0]}), terms=((isa.registers(statement)[0], 1),))
        return [(None, isa.Effect(frozenset(hit))), *[(None, copy)] * whole]

    def after(self, block: flow.Block, facts: Iterable[str]) -> Outcome:
        varying = _unknowns(facts)

        def of(place: str) -> _Varying:
            return varying.setdefault(place, frozenset({(place, 1)}))

        outcome = Outcome(set(), set(), [])
        for number, (called, effect) in enumerate(self._steps[block]):
            if called:
                outcome.passed.append((called, frozenset(a for a in isa.ARGUMENTS if not of(a))))
            result = None
            if effect.terms is not None:
                result = _sum((of(place), factor) for place, factor in effect.terms)
            elif effect.reads is not None and not any(map(of, effect.reads)):
                result = _UNIFORM
            for place in effect.writes:
                varying[place] = frozenset({(f"{place}@{number}", 1)}) if result is None else result
            outcome.written.update(effect.writes)
        related: dict[_Varying, list[str]] = {}
        for place in sorted(varying):
            related.setdefault(varying[place], []).append(place)
        outcome.facts.update(related.pop(_UNIFORM, ()))
        for places in related.values():
            outcome.facts.update(map("-".join, itertools.combinations(places[:_MOST_RELATED], 2)))
        return outcome


def _unknowns(facts: Iterable[str]) -> dict[str, _Varying]:
    """Places whose difference is uniform share one unknown."""
    varying: dict[str, _Varying] = {}
    for fact in sorted(facts, key=lambda fact: ("-" in fact, fact)):
        first, _, second = fact.partition("-")
        if second:
            varying.setdefault(second, varying.setdefault(first, frozenset({(first, 1)})))
        else:
            varying[first] = _UNIFORM
    return varying


def _sum(terms: Iterable[tuple[_Varying, int]]) -> _Varying:
    factors: dict[str, int] = {}
    for term, scale in terms:
        for unknown, factor in term:
            factors[unknown] = (factors.get(unknown, 0) + factor * scale) % 2**64
    return frozenset(item for item in factors.items() if item[1])


def _keeps_frame_private(statement: Statement) -> bool:
    named = isa.registers(statement)
    if "sp" not in named or (statement.op == "addi" and named == ["sp", "sp"]):
        return True
    accesses = isa.is_store(statement) or isa.is_load(statement)
    return accesses and named[0] != "sp" and bool(_SLOT.fullmatch(statement.operands[-1]))
