"""The suite on the CPU shim."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpforge._backends.conformance.runner import Limits, Scalar, Triple
from warpforge._backends.conformance.suite import PARTS
from warpforge._backends.templates import shim

Bytes = NDArray[np.uint8]

_ENTRY = re.compile(r'extern "C" __global__ void (\w+)')


def source() -> str:
    """All the parts' kernels, as one compilation takes a tenth of the time of thirteen."""
    texts = {part.file: Path(part.path).read_text(encoding="utf-8") for part in PARTS}
    return "".join(f'#line 1 "{name}"\n{text}' for name, text in texts.items())


class ShimRunner:
    limits = Limits(block_threads=1024, shared_bytes=48 << 10, warp=32, slow=True)

    def __init__(self, text: str) -> None:
        self._module = shim.Module(text, _ENTRY.findall(text), {"WF_WARP": self.limits.warp})

    def allocate(self, size_bytes: int) -> Bytes:
        return np.zeros(size_bytes, np.uint8)

    def free(self, buffer: Bytes) -> None:
        pass

    def offset(self, buffer: Bytes, offset_bytes: int) -> Bytes:
        return buffer[offset_bytes:]

    def write(self, buffer: Bytes, offset_bytes: int, values: NDArray[Any]) -> None:
        buffer[offset_bytes : offset_bytes + values.nbytes] = values.ravel().view(np.uint8)

    def read(self, into: NDArray[Any], buffer: Bytes, offset_bytes: int) -> None:
        content = buffer[offset_bytes : offset_bytes + into.nbytes]
        into[...] = content.view(into.dtype).reshape(into.shape)

    def launch(
        self,
        path: str,
        entry: str,
        grid: Triple,
        block: Triple,
        shared_bytes: int,
        arguments: Sequence[Bytes | Scalar],
    ) -> None:
        self._module.launch(entry, grid, block, shared_bytes, arguments)
