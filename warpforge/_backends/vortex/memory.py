"""Where things lie in the device's memory, and the host's copy of each allocation.

We place allocations ourselves, in one reservation, so that a new worker has them where they were.
"""

import bisect
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.packing import Address
from warpforge._backends.vortex.properties import Properties

COUNTERS, COUNTER_BYTES = 0x80, 256  # The first core's block, and each one's size.
HEAP_START, HEAP_END = 0x1_0000, 0x7FFF_0000  # Below it is Vortex's input and output.
# Later versions refuse a reservation whose pages touch another's.
ARGUMENTS, MOST_ARGUMENT_BYTES = 0x7FFF_2000, 32 << 10
IMAGES = 0x8000_0000
LINE_BYTES = 64  # An FPGA's driver copies only whole lines.
_ALIGNMENT = _GAP_BYTES = 256  # HIP's alignment. A kernel that runs off an end faults in the gap.
_STACKS_TOP = {32: 0xFFFF_0000, 64: 0x1_FFFF_0000}
_STACK_BYTES = 9 << 10  # A thread has 8 KiB, and a little more in our kernels.

Bytes = NDArray[np.uint8]


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def stacks_start(device: Properties) -> int:
    threads = device.cores * device.warps_per_core * device.warp_size
    return _STACKS_TOP[device.xlen] - threads * _STACK_BYTES


@dataclass(eq=False)
class Allocation:
    """`shadow` is what it holds, in whole lines: after a launch it is read back."""

    address: int
    size_bytes: int
    shadow: Bytes = field(repr=False)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copy of a pointer points to the same place.

    def __str__(self) -> str:
        return f"the allocation of {self.size_bytes:,} bytes at {self.address:#x}"


@dataclass(frozen=True, repr=False)
class Pointer(Address):
    """A place in an allocation. Adding to it moves it by bytes. `address` is its number."""

    _allocation: Allocation

    def __add__(self, size_bytes: SupportsIndex) -> Self:
        return type(self)(self.address + operator.index(size_bytes), self._allocation)

    __radd__ = __add__

    def __sub__(self, size_bytes: SupportsIndex) -> Self:
        return self + -operator.index(size_bytes)

    def __repr__(self) -> str:
        return f"<Vortex pointer {self.address:#x}>"


class Heap:
    """The lowest place that fits, so the same calls always give the same addresses."""

    def __init__(self, device: Properties) -> None:
        self.end = min(HEAP_END, device.memory_bytes, stacks_start(device))
        self._live: dict[int, Allocation] = {}
        self._holes = [(HEAP_START + _GAP_BYTES, self.end)]

    def __iter__(self) -> Iterator[Allocation]:
        return iter(self._live.values())

    def allocate(self, size_bytes: int) -> Pointer:
        taken = rounded_up(size_bytes, _ALIGNMENT) + _GAP_BYTES
        fitting = (at for at, (start, end) in enumerate(self._holes) if end - start >= taken)
        if (at := next(fitting, None)) is None:
            most = max(0, *(end - start - _GAP_BYTES for start, end in self._holes))
            used = sum(each.size_bytes for each in self)
            raise VortexError(
                f"cannot allocate {size_bytes:,} bytes on Vortex: {used:,} are in use, and the "
                f"largest free piece has {most:,}",
                Status.OUT_OF_MEMORY,
            )
        try:
            shadow = np.zeros(rounded_up(size_bytes, LINE_BYTES), np.uint8)
        except MemoryError:
            why = f"cannot allocate {size_bytes:,} bytes on Vortex: the host has no room for a copy"
            raise VortexError(why, Status.OUT_OF_MEMORY) from None
        start, end = self._holes[at]
        is_spent = start + taken == end and len(self._holes) > 1
        self._holes[at : at + 1] = [] if is_spent else [(start + taken, end)]
        allocation = self._live[start] = Allocation(start, size_bytes, shadow)
        return Pointer(start, allocation)

    def free(self, allocation: Allocation) -> None:
        del self._live[allocation.address]
        allocation.shadow = np.zeros(0, np.uint8)  # Its pointers may live on.
        start = allocation.address
        end = start + rounded_up(allocation.size_bytes, _ALIGNMENT) + _GAP_BYTES
        first = last = bisect.bisect(self._holes, (start, end))
        if first and self._holes[first - 1][1] == start:
            first -= 1
            start = self._holes[first][0]
        if last < len(self._holes) and self._holes[last][0] == end:
            end = self._holes[last][1]
            last += 1
        self._holes[first:last] = [(start, end)]

    def allocation_of(self, pointer: object, role: str) -> Allocation:
        """`role` starts the error's sentence."""
        if not isinstance(pointer, Pointer):
            why = f"{role} is of type {type(pointer).__name__}: give a pointer from malloc"
        elif self._live.get((allocation := pointer._allocation).address) is allocation:
            return allocation
        elif allocation.shadow.size:
            why = f"{role} points into {allocation} on another device: copy it through the host"
        else:
            why = f"{role} points into {allocation}, which has been freed"
        raise VortexError(why, Status.INVALID_DEVICE_POINTER)

    def locate(self, pointer: Pointer, size_bytes: int, role: str) -> tuple[Allocation, int]:
        """Its allocation and offset, if that many bytes from there are inside."""
        allocation = self.allocation_of(pointer, role)
        offset = pointer.address - allocation.address
        if not 0 <= offset <= allocation.size_bytes - size_bytes:
            why = f"{role} is {size_bytes:,} bytes at offset {offset:,}, which is not inside "
            raise VortexError(why + str(allocation), Status.INVALID_VALUE)
        return allocation, offset

    def whereabouts(self, address: int) -> str:
        """Of an address at which a kernel faulted."""
        if address < HEAP_START - _GAP_BYTES:
            return "which a null pointer would give"
        places = [(address - each.address - each.size_bytes, "past the end", each) for each in self]
        places += [(each.address - address, "before the start", each) for each in self]
        # An access that starts inside and runs over the end is less than a word short of it.
        near = (place for place in places if -8 < place[0] < 1 << 20)
        distance, side, nearest = min(near, key=lambda place: place[0], default=(0, "", None))
        if nearest is None:
            return "which is in no allocation"
        return f"{f'{distance:,} bytes' if distance > 0 else 'just'} {side} of {nearest}"
