"""Checks Hopper's tiles with the watchdog on, so that a stuck barrier is an error and no hang."""

import contextlib
import sys
from dataclasses import replace

import numpy as np

import warpforge
from warpforge import Salt
from warpforge._backends import dtypes
from warpforge._backends.templates import half_plan

# Each adds one thing: edges, all four steps and boxes, the ring's wrap, several tiles to a block.
SHAPES = [(64, 64, 16), (8, 8, 8), (256, 256, 64), (264, 520, 584), (4360, 2312, 328)]


@contextlib.contextmanager
def forced(backend, tiling):
    planner, choose = backend._launcher.planner, half_plan._hopper
    half_plan._hopper = tiling.launch
    planner.plan_for(0)
    try:
        yield
    finally:
        half_plan._hopper = choose
        planner.plan_for(0)


def _runs(indexes):
    runs = np.split(indexes, np.flatnonzero(np.diff(indexes) > 1) + 1)
    return " ".join(f"{run[0]}-{run[-1]}" for run in runs[:12]) + " ..." * (len(runs) > 12)


def _sources(backend, dtype):
    """Which element of an operand arrives where, when the other is the identity."""
    identity, lines = np.eye(64), []
    rows, columns = np.indices((64, 64))
    for name, order in (("A", 1), ("B", -1)):
        found = [
            np.asarray(backend.matmul(*(index, identity)[::order], dtype=dtype), np.float32)
            for index in (rows, columns)
        ]
        wrong = np.argwhere((found[0] != rows) | (found[1] != columns))
        moves = [f"{i},{j}<-{found[0][i, j]:g},{found[1][i, j]:g}" for i, j in wrong[::67][:12]]
        lines.append(f"{name} by the identity: {len(wrong)} of 4,096 misplaced {' '.join(moves)}")
    return "\n".join(lines)


def fault_of(backend, dtype, shape, fused=False):
    """Where a product of whole numbers is not exact, or None."""
    m, n, k = shape
    random = np.random.default_rng(shape)
    a, b, bias = (random.integers(-9, 10, s).astype(np.float32) for s in ((m, k), (k, n), n))
    expected = dtypes.named(dtype).rounded(np.maximum(a @ b + bias, 0) if fused else a @ b)
    operands = [backend.array(x, dtype) for x in (a, b, bias)[: 2 + fused]]
    backend.array(np.full((m, n), np.nan, np.float32), dtype)  # The result may get this memory.
    result = np.asarray(backend.matmul(*operands, relu=fused), np.float32)
    rows, columns = np.nonzero(result != expected)
    if not len(rows):
        return None
    again = np.asarray(backend.matmul(*operands, relu=fused), np.float32)
    first = (int(rows[0]), int(columns[0]))
    return (
        f"{dtype} {shape}, bias and ReLU {fused}: {len(rows):,} of {m * n:,} are wrong, "
        f"{np.isnan(result).sum():,} are NaN; {first} is {result[first]}, not {expected[first]}; "
        f"a second run is {'the same' if again.tobytes() == result.tobytes() else 'different'}\n"
        f"rows {_runs(np.unique(rows))}; of 128: {_runs(np.unique(rows % 128))}\n"
        f"columns {_runs(np.unique(columns))}; of 256: {_runs(np.unique(columns % 256))}\n"
        + _sources(backend, dtype)
    )


def main():
    backend, faults = warpforge.backend("nvidia"), []
    for tiling in (half_plan.SMALL, replace(half_plan.LARGE, cluster=1), half_plan.LARGE):
        with forced(backend, replace(tiling, watchdog=1)), backend.instrumentation(Salt.TIMING):
            for shape in SHAPES:
                print(f"{tiling} on {shape}", flush=True)
                if fault := fault_of(backend, "bfloat16", shape):
                    faults.append(f"{tiling}: {fault}")
                    print(fault, flush=True)
                    break
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
