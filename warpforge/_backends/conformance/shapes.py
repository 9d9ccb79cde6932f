"""How large the suite's blocks and grids are, on one device at one size."""

import math
from dataclasses import dataclass

from warpforge._backends.conformance.runner import Limits, Triple
from warpforge._backends.selftest import Size

_MOST_THREADS = 256  # The length of the kernels' static shared arrays.
_BLOCKS = {Size.TINY: 3, Size.QUICK: 301, Size.FULL: 4099}
_SLOW_BLOCKS = {Size.TINY: 3, Size.QUICK: 9, Size.FULL: 33}
_STEPS = {Size.TINY: 16, Size.QUICK: 256, Size.FULL: 2048}
_SLOW_STEPS = {Size.TINY: 16, Size.QUICK: 48, Size.FULL: 128}
_BOXES = [(7, 6, 5), (5, 4, 3), (2, 4, 3), (3, 2, 2), (2, 1, 2), (1, 1, 1)]


def covering(count: int, block: int) -> int:
    return -(-count // block)


@dataclass(frozen=True)
class Shapes:
    limits: Limits
    size: Size

    @property
    def block(self) -> int:
        """The largest block."""
        return min(self.limits.block_threads, _MOST_THREADS)

    @property
    def ragged_block(self) -> int:
        """Its last warp has one lane."""
        return self.block - self.limits.warp + 1 if self.block > self.limits.warp else self.block

    @property
    def every_block(self) -> list[int]:
        """The last is so small that several share a core, each with its own barrier and memory."""
        small = min(self.limits.warp + 1, self.block)
        return list(dict.fromkeys([self.block, self.ragged_block, small]))

    @property
    def box(self) -> Triple:
        """A block of three dimensions."""
        return next(box for box in _BOXES if math.prod(box) <= self.block)

    @property
    def tile(self) -> int:
        """The side of the largest square block that has room for two floats a thread."""
        return math.isqrt(min(self.block, self.limits.shared_bytes // 8))

    @property
    def blocks(self) -> int:
        return (_SLOW_BLOCKS if self.limits.slow else _BLOCKS)[self.size]

    @property
    def steps(self) -> int:
        """The length of a chain in which each step needs the last."""
        return (_SLOW_STEPS if self.limits.slow else _STEPS)[self.size]

    def elements(self, block: int | None = None) -> int:
        """An odd number, which leaves the last of `blocks` blocks about half full."""
        block = block or self.block
        return ((self.blocks - 1) * block + block // 2) | 1

    @property
    def product(self) -> Triple:
        """M, N and K, which takes more than two tiles."""
        side = math.isqrt(self.elements()) | 1
        return side, side + 2, max(2 * self.tile + 1, side // 4 | 1)
