"""The descriptions by which Hopper's copy engine finds a matrix."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_int, c_uint32, c_uint64, c_void_p
from typing import Any

from warpforge._backends.templates.plan import TensorMap

_SIZE_BYTES = _ALIGNMENT_BYTES = 128
_ELEMENT_BYTES, _BOX_COLUMNS = 2, 64
_UINT16, _NO_INTERLEAVE, _SWIZZLE_128, _FETCH_128, _FILL_WITH_ZERO = 1, 0, 3, 2, 0
SIGNATURE: list[Any] = [c_void_p, c_int, c_uint32, *[c_void_p] * 5, *[c_int] * 4]
_KEPT = 1024


class TensorMaps:
    """A map holds only an address and sizes, so it stays right when that memory is used again."""

    def __init__(self, library: ctypes.CDLL, check: Callable[[int], None]) -> None:
        # By ctypes, as the map that cuda-bindings allocates need not be aligned as the driver asks.
        self._encode, self._check = library.cuTensorMapEncodeTiled, check
        self._encode.argtypes = SIGNATURE
        self.find = functools.lru_cache(_KEPT)(self._make)

    def _make(self, address: int, matrix: TensorMap) -> tuple[int, object]:
        """Where the map lies, and what must be kept until the launch has copied it."""
        room = ctypes.create_string_buffer(_SIZE_BYTES + _ALIGNMENT_BYTES)
        start = ctypes.addressof(room) + -ctypes.addressof(room) % _ALIGNMENT_BYTES
        sizes = (c_uint64 * 2)(matrix.columns, matrix.rows)
        stride_bytes = (c_uint64 * 1)(matrix.columns * _ELEMENT_BYTES)
        box, steps = (c_uint32 * 2)(_BOX_COLUMNS, matrix.box_rows), (c_uint32 * 2)(1, 1)
        manner = (_NO_INTERLEAVE, _SWIZZLE_128, _FETCH_128, _FILL_WITH_ZERO)
        self._check(
            self._encode(start, _UINT16, 2, address, sizes, stride_bytes, box, steps, *manner)
        )
        return start, room
