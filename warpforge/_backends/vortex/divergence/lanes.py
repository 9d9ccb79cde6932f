"""What is known, at one point of a function, of where a warp's lanes are and what they hold."""

import dataclasses
from collections.abc import Iterable

from warpforge._backends.vortex.divergence.flow import Block

# A register is listed if it is the same in all of a group's lanes. If two groups list it with the
# same number, it is the same in both, and so stays uniform when they meet.
Values = dict[str, int]
RUNNING = Block()


@dataclasses.dataclass(frozen=True)
class Lanes:
    """The groups of lanes that there may be: RUNNING, and the others by the block they wait at."""

    groups: dict[Block, Values]

    @property
    def waiting(self) -> list[Block]:
        return [block for block in self.groups if block is not RUNNING]

    @property
    def uniform(self) -> set[str]:
        return set(self.groups[RUNNING])

    def written(self, registers: Iterable[str], uniform: set[str]) -> "Lanes":
        """After the running lanes wrote `registers`, and were left with `uniform`."""
        values = dict(self.groups[RUNNING])
        for name in registers:
            values.pop(name, None)
            if name in uniform:
                values[name] = 1 + max(group.get(name, 0) for group in self.groups.values())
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
        sides = [(self.groups.get(block), other.groups.get(block)) for block in blocks]
        shared = [(a, b) for a, b in sides if a is not None and b is not None]
        result: list[Values] = [{} for _ in blocks]
        for name in {name for a, b in sides for name in (a if a is not None else b or ())}:
            pairs = [(a[name], b[name]) for a, b in shared if name in a and name in b]
            theirs = dict(reversed(pairs))
            ours = {b: a for a, b in reversed(pairs)}
            numbers: dict[tuple[int | None, int | None], int] = {}
            for values, (a, b) in zip(result, sides, strict=True):
                if (a is not None and name not in a) or (b is not None and name not in b):
                    continue
                here = None if a is None else a[name]
                there = None if b is None else b[name]
                pair = (
                    (ours.get(there or 0) if a is None else here),
                    (theirs.get(here or 0) if b is None else there),
                )
                values[name] = numbers.setdefault(pair, len(numbers) + 1)
        return Lanes(dict(zip(blocks, result, strict=True)))
