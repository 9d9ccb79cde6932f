"""The parts that compute in float32.

All are exact. A sum has whole numbers, or their halves and quarters, and never needs more than 24
bits. So neither its order nor fusing can change it, but fewer bits of precision would.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from warpforge._backends.conformance.bench import Bench
from warpforge._backends.conformance.shapes import covering

Floats = NDArray[np.float32]

_EXACT = 1 << 24
_UNUSUAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40, 3e38]
_CHAINS = 509  # The reference follows so many. On a large grid they repeat.


def _any_floats(bench: Bench, count: int) -> Floats:
    values = bench.random.standard_normal(count, np.float32)
    values[1 : 1 + len(_UNUSUAL)] = _UNUSUAL[: count - 1]
    return values


def vector_add(bench: Bench) -> None:
    for block in bench.shapes.every_block:
        n = bench.shapes.elements(block)
        with bench.case(f"{n:,} elements in blocks of {block}"), np.errstate(over="ignore"):
            a, b = _any_floats(bench, n), _any_floats(bench, n)
            total = bench.output("sum", n, np.float32)
            bench.launch_over(
                "vector_add", n, block, bench.input("a", a), bench.input("b", b), total, n
            )
            bench.expect(total, a + b)


def relu(bench: Bench) -> None:
    n, block = 3 * bench.shapes.elements(), bench.shapes.ragged_block
    with bench.case(f"{n:,} elements in blocks of {block}"):
        values, out = _any_floats(bench, n), bench.output("out", n, np.float32)
        bench.launch("relu", bench.shapes.blocks, block, bench.input("in", values), out, n)
        bench.expect(out, np.maximum(values, 0))


def demo(bench: Bench) -> None:
    samples, block = bench.shapes.elements() // 3 | 1, bench.shapes.block
    widths, first_label = (9, 7, 5), (3 << 32) - 2  # Adding to it carries into the upper half.
    with bench.case(f"{samples:,} samples"):
        pixels = bench.random.integers(0, 256, (samples, widths[0]), np.uint8)
        arrays = [bench.output("inputs", pixels.shape, np.float32)]
        expected = [pixels / 4 - 32]
        scaling = bench.input("pixels", pixels), 0.25, arrays[0], -32.0, np.uint32(pixels.size)
        bench.launch("demo_scale", bench.shapes.blocks, block, *scaling)
        for layer, (name, least) in enumerate([("hidden", 0.0), ("scores", -math.inf)]):
            before, after = widths[layer : layer + 2]
            weights, bias = bench.whole((before, after), 15), bench.whole(after, 99)
            operands = arrays[-1], bench.input("weights", weights), bench.input("bias", bias)
            arrays.append(bench.output(name, (samples, after), np.float32))
            expected.append(np.maximum(expected[-1] @ weights + bias, least))
            rest = arrays[-1], samples, before, after, least
            bench.launch_over("demo_layer", samples * after, block, *operands, *rest)
        labels = bench.output("labels", samples, np.int64)
        labelling = arrays[-1], labels, widths[-1], np.int64(first_label), samples
        bench.launch_over("demo_label", samples, block, *labelling)
        for array, values in zip(arrays, expected, strict=True):
            bench.expect(array, values)
        bench.expect(labels, first_label + expected[-1].argmax(axis=1))


def _factors(bench: Bench) -> tuple[Floats, Floats, NDArray[np.float64]]:
    """A, B and their product, which leaves one bit spare."""
    m, n, k = bench.shapes.product
    a, b = bench.whole((m, k), _EXACT // (2 * 7 * k)), bench.whole((k, n), 7)
    return a, b, a.astype(np.float64) @ b


def sgemm(bench: Bench) -> None:
    m, n, k = bench.shapes.product
    across = min(2 * bench.shapes.tile, bench.shapes.block)
    down = bench.shapes.block // across
    with bench.case(f"{m} x {n} x {k} in blocks of {across} x {down}"):
        (a, b, product), before = _factors(bench), bench.whole((m, n), 999)
        c = bench.array("c", before)
        operands = 0.5, bench.input("a", a), bench.input("b", b), -1.5, c
        grid = covering(n, across), covering(m, down)
        bench.launch("sgemm", grid, (across, down), m, n, k, *operands)
        bench.expect(c, 0.5 * product - 1.5 * before)


def tiled_sgemm(bench: Bench) -> None:
    m, n, k = bench.shapes.product
    a, b, product = _factors(bench)
    for side in filter(None, (bench.shapes.tile, bench.shapes.tile - 1)):
        with bench.case(f"{m} x {n} x {k} in tiles of {side}"):
            c = bench.output("c", (m, n), np.float32)
            arguments = m, n, k, bench.input("a", a), bench.input("b", b), c
            grid = covering(n, side), covering(m, side)
            bench.launch("tiled_sgemm", grid, (side, side), *arguments, shared_bytes=8 * side**2)
            bench.expect(c, product)


def dot(bench: Bench) -> None:
    for block in bench.shapes.every_block:
        n, blocks = 3 * bench.shapes.elements(block), bench.shapes.blocks
        with bench.case(f"{n:,} elements in blocks of {block}"):
            a, b = bench.whole(n, _EXACT // (2 * n)), bench.whole(n, 2)
            sums, total = bench.output("sums", blocks, "f4"), bench.output("total", 1, "f4")
            operands = bench.input("a", a), bench.input("b", b)
            bench.launch("dot_product", blocks, block, *operands, 1, sums, n)
            bench.launch("dot_product", 1, block, sums, sums, 0, total, blocks)
            terms = a.astype(np.float64) * b
            bench.expect(sums, np.bincount(np.arange(n) // block % blocks, terms, blocks))
            bench.expect(total, terms.sum(keepdims=True))


def convolution(bench: Bench) -> None:
    side = max(3, int(bench.shapes.elements() ** (1 / 3)) - 1 | 1)
    depth, height, width = shape = side, side + 2, side + 4
    with bench.case(f"a volume of {depth} x {height} x {width}"):
        volume, taps = bench.whole(shape, 9999), bench.whole((3, 3, 3), 49)
        out, box = bench.output("out", shape, np.float32), bench.shapes.box
        grid = tuple(map(covering, (width, height, depth), box))
        operands = bench.input("in", volume), bench.input("filter", taps)
        bench.launch("convolution_3d", grid, box, *operands, out, *shape)
        windows = sliding_window_view(np.pad(volume.astype(np.float64), 1), taps.shape)
        bench.expect(out, np.einsum("zyxijk,ijk->zyx", windows, taps.astype(np.float64)))


def fused(a: Floats, b: Floats, c: Any) -> Floats:
    """a b + c, rounded once.

    The product is exact in float64. Their sum may not be, and rounding it twice could be wrong by
    a bit. So an inexact sum is moved to its odd neighbour, which is never a tie in float32.
    """
    product = a.astype(np.float64) * b
    total = product + c
    share = total - product
    lost = (product - (total - share)) + (c - share)
    move = (lost != 0) & (total.view(np.uint64) % 2 == 0)
    neighbour = np.nextafter(total, np.copysign(np.inf, lost))
    return np.asarray(np.where(move, neighbour, total), np.float32)


def fma_chain(bench: Bench) -> None:
    n, steps, addend = bench.shapes.elements(), bench.shapes.steps, np.float32(0.1)
    with bench.case(f"{n:,} threads of {4 * steps:,} multiply-adds"):
        starts = bench.random.standard_normal(min(n, _CHAINS), np.float32)
        # Near 1, a factor neither overflows a chain nor makes it forget a wrong bit.
        near_one = 1 + bench.random.uniform(-1, 1, starts.size) / 2048
        factors = (near_one * bench.whole(starts.size, 1)).astype(np.float32)
        ends, chain = bench.output("ends", (n, 4), np.float32), np.arange(n) % starts.size
        operands = bench.input("starts", starts[chain]), bench.input("factors", factors[chain])
        bench.launch_over("fma_chain", n, bench.shapes.block, *operands, ends, addend, steps, n)
        a = b = c = d = starts
        for _ in range(steps):
            a = fused(a, factors, addend)
            b = fused(b, factors, -a)
            c = fused(-c, factors, b)
            d = fused(-d, factors, -c)
        bench.expect(ends, np.stack([a, b, c, d], axis=1)[chain])
