"""What is known, at one point of a function, of where a warp's lanes are and what they hold."""

import dataclasses
import itertools

from warpforge._backends.vortex.divergence.flow import Block
from warpforge._backends.vortex.divergence.uniformity import Outcome

# What is uniform in a group of lanes. If two groups list a fact with the same number, its value is
# the same in both, and so it still holds when they meet.
Values = dict[str, int]
RUNNING = Block()
# With more, only the running lanes' facts are kept. That costs cycles, but bounds the analysis.
_MOST_GROUPS_FOLLOWED = 10


@dataclasses.dataclass(frozen=True)
class Lanes:
    """The groups of lanes that there may be: RUNNING, and the others by the block they wait at."""

    groups: dict[Block, Values]

    @property
    def waiting(self) -> list[Block]:
        return [block for block in self.groups if block is not RUNNING]

    def after(self, outcome: Outcome) -> "Lanes":
        """The running lanes have run a block."""
        values = {}
        for fact in outcome.facts:
            number = None if outcome.is_new(fact) else self.groups[RUNNING].get(fact)
            values[fact] = number or 1 + max(group.get(fact, 0) for group in self.groups.values())
        return Lanes({**self.groups, RUNNING: values})

    def moved(self, source: Block, target: Block, *, all_of_them: bool = True) -> "Lanes":
        groups = dict(self.groups)
        values = groups.pop(source) if all_of_them else groups[source]
        if target in groups:
            there = groups[target]
            values = {name: value for name, value in values.items() if there.get(name) == value}
        groups[target] = values
        return Lanes(groups)

    def without(self, block: Block) -> "Lanes":
        return Lanes({key: values for key, values in self.groups.items() if key is not block})

    def widened(self, other: "Lanes") -> "Lanes":
        """What holds both here and in `other`, numbered so that it equals self if nothing is lost.

        A group that one side lacks is empty there, so it may be said to agree with any other.
        """
        blocks = [*self.groups, *(block for block in other.groups if block not in self.groups)]
        result: dict[Block, Values] = {block: {} for block in blocks}
        if len(blocks) > _MOST_GROUPS_FOLLOWED:
            blocks = [RUNNING] * (RUNNING in result)
        ours: dict[tuple[str, int], tuple[str, int, int]] = {}
        theirs: dict[tuple[str, int], tuple[str, int, int]] = {}
        keys: dict[Block, list[tuple[str, int, int]]] = {}
        for block in blocks:
            if block in self.groups and block in other.groups:
                a, b = self.groups[block], other.groups[block]
                keys[block] = [(fact, here, b[fact]) for fact, here in a.items() if fact in b]
        if len(keys) < len(blocks):
            for key in itertools.chain.from_iterable(keys.values()):
                ours.setdefault((key[0], key[1]), key)
                theirs.setdefault((key[0], key[2]), key)
        numbers: dict[tuple[str, int, int], int] = {}
        for block in blocks:
            if block not in other.groups:
                keys[block] = [ours.get(each, (*each, 0)) for each in self.groups[block].items()]
            elif block not in self.groups:
                pairs = other.groups[block].items()
                keys[block] = [theirs.get((fact, n), (fact, 0, n)) for fact, n in pairs]
            result[block] = {k[0]: numbers.setdefault(k, len(numbers) + 1) for k in keys[block]}
        return Lanes(result)
