"""Runs a launch on the CPU shim, with hopper_double.h if it is of a template for Hopper."""

import functools
from pathlib import Path

import numpy as np

from warpforge._backends.templates import shim

_MODELS = (Path(__file__).parent / "hopper_double.h").read_text()


@functools.cache
def _kernel(source, variant, shared_bytes):
    macros = variant.macros | {"SHARED_BYTES": shared_bytes}
    return shim.Kernel(f"{_MODELS}\n#line 1\n{source}", variant.entry, macros)


def run(launch, *arguments, source=None, **build):
    """As `shim.run`. `source` takes the place of the template's."""
    if not launch.tensor_maps:
        return shim.run(launch, *arguments, **build)
    arguments, cluster = list(arguments), launch.variant.macros["CLUSTER"]
    for number, rows, columns, box_rows in launch.tensor_maps:
        matrix = arguments[number]
        address = matrix.ctypes.data if isinstance(matrix, np.ndarray) else matrix
        # What cuTensorMapEncodeTiled asks.
        assert address % 16 == columns * 2 % 16 == 0
        assert min(rows, columns) > 0
        assert 0 < box_rows <= 256
        arguments[number] = np.array([address, rows, columns, box_rows], np.uint64)
    assert launch.blocks % cluster == 0
    assert launch.shared_bytes <= 227 << 10
    kernel = _kernel(source or launch.variant.source, launch.variant, launch.shared_bytes)
    return kernel.run(launch.blocks // cluster, launch.threads * cluster, 0, arguments)
