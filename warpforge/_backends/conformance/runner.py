"""What the suite needs of a backend."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Triple = tuple[int, int, int]
Buffer = Any
Scalar = np.int32 | np.uint32 | np.int64 | np.uint64 | np.float32


class Limits(NamedTuple):
    block_threads: int
    shared_bytes: int
    warp: int
    slow: bool = False  # A simulator, which gets few blocks at every size.


class Runner(Protocol):
    """Every method has finished its work when it returns, or raises `WarpForgeError`."""

    limits: Limits

    def allocate(self, size_bytes: int) -> Buffer: ...

    def free(self, buffer: Buffer) -> None: ...

    def offset(self, buffer: Buffer, offset_bytes: int) -> Buffer:
        """A pointer into the buffer, which serves only as a kernel's argument."""

    def write(self, buffer: Buffer, offset_bytes: int, values: NDArray[Any]) -> None: ...

    def read(self, into: NDArray[Any], buffer: Buffer, offset_bytes: int) -> None: ...

    def launch(
        self,
        path: str,
        entry: str,
        grid: Triple,
        block: Triple,
        shared_bytes: int,
        arguments: Sequence[Buffer | Scalar],
    ) -> int | None:
        """Run the `extern "C" __global__` function `entry` of a file that includes nothing.

        Gives its cycles, if the device counts them.
        """
