"""Turns one writer's local ids and times into the trace's."""

from typing import NamedTuple

from warpforge._journal.columns import Array, Texts

# An id is a 15-bit slot above a 38-bit counter: below 2^53, so no reader rounds it.
COUNTER_BITS = 38


class Scope(NamedTuple):
    slot: int
    epoch_offset: int
    texts: Texts

    def ids(self, counters: Array) -> tuple[Array, Array]:
        """Zero is null."""
        return (counters & (1 << COUNTER_BITS) - 1) | self.slot << COUNTER_BITS, counters != 0

    def times(self, times: Array) -> Array:
        return times + self.epoch_offset
