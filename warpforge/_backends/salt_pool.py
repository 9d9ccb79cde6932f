"""The buffers that salt is written to, and read back through."""

import collections
import ctypes
import threading
from typing import NamedTuple

from warpforge._backends.device import Device
from warpforge._backends.templates import salt_buffer
from warpforge._errors import WarpForgeError

# Pinning memory is slow, so slots are made as they are needed, in a few sizes, and then kept.
_SIZES_BYTES = (
    *(1 << power for power in range(14, 22)),
    salt_buffer.size_bytes(salt_buffer.MOST_BLOCKS),
)
_MOST_BYTES_OF_A_SIZE = 64 << 20
_MOST_SLOTS_OF_A_SIZE = 512


class Slot(NamedTuple):
    address: int
    host: int  # Pinned.
    size_bytes: int

    def decode(self, blocks: int) -> salt_buffer.SaltReading:
        content = (ctypes.c_char * self.size_bytes).from_address(self.host)
        return salt_buffer.decode(memoryview(content), blocks)


class SaltPool:
    def __init__(self, device: Device, stream: int) -> None:
        self._device = device
        self._idle: dict[int, list[Slot]] = {size: [] for size in _SIZES_BYTES}
        self._made: collections.Counter[int] = collections.Counter()
        self._making = threading.Lock()
        # Salt that nobody will read goes here, from any number of kernels at once.
        self.discard = device.allocate(_SIZES_BYTES[-1], stream)
        device.synchronize(stream)

    def take(self, blocks: int, stream: int) -> Slot | None:
        """None if there is none to be had. It never waits for one."""
        needed = salt_buffer.size_bytes(blocks)
        size = next(size for size in _SIZES_BYTES if size >= needed)
        with self._making:
            if self._idle[size]:
                return self._idle[size].pop()
            if self._made[size] >= min(_MOST_SLOTS_OF_A_SIZE, _MOST_BYTES_OF_A_SIZE // size):
                return None
            address = 0
            try:
                address = self._device.allocate(size, stream)
                slot = Slot(address, self._device.allocate_pinned(size), size)
            except WarpForgeError:
                if address:
                    self._device.free(address, stream)
                return None
            self._made[size] += 1
            return slot

    def give_back(self, slot: Slot) -> None:
        self._idle[slot.size_bytes].append(slot)
