"""The part in which a warp's lanes take different paths. The references have no branches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpforge._backends.conformance.bench import Bench, poisoned
from warpforge._backends.conformance.shapes import covering

Words = NDArray[Any]  # They are worked out in 64 bits, and cut to 32 for the comparison.

_WORD = 0xFFFFFFFF
_UNWRITTEN = int(poisoned(1, np.uint32)[0])


def _if_else(value: Words, block: int) -> tuple[Words, Words]:
    odd = value % 2 == 1
    out = np.where(odd, 3 * value + 1, value // 2)
    return out + np.arange(value.size), np.where(odd, value, _UNWRITTEN)


def _nested(value: Words, block: int) -> tuple[Words, Words]:
    out = np.choose(value % 4, [~value, (value * 5) ^ 0xFF, value // 8, (value + 10) ^ 0xFF])
    side = np.select([value % 8 == 7, value % 8 == 4], [1, 2], _UNWRITTEN)
    return out + np.arange(value.size), side


def _loop(value: Words, block: int) -> tuple[Words, Words]:
    turns = value % 8
    for turn in range(7):
        bits = value // 256 % 8
        stepped = ((value + bits + bits // 2 + bits // 4) * 1664525 + 1013904223) & _WORD
        value = np.where(turn < turns, stepped, value)
    return value, np.where(turns, turns - 1, _UNWRITTEN)


def _break_continue(value: Words, block: int) -> tuple[Words, Words]:
    digits = [value // 8**place % 8 for place in range(10)]
    end, total = np.select([digit == 7 for digit in digits], range(10), 10), np.zeros_like(value)
    for place, digit in enumerate(digits):
        total = np.where((digit >= 2) & (place < end), 7 * total + digit, total)
    return 16 * total + end, np.where(end < 10, end, _UNWRITTEN)


def _early_return(value: Words, block: int) -> tuple[Words, Words]:
    end = np.select([value // 4**place % 4 == 0 for place in range(5)], range(5), 5)
    return np.where(end < 2, 100, end - 1), np.where(end == 5, value, _UNWRITTEN)


def _switch(value: Words, block: int) -> tuple[Words, Words]:
    flipped, rotated = value ^ 0x5A5A, value * 128 + value // 2**25
    arms = [value + 17, value * 9, flipped, flipped, value // 16, rotated, value % 1000, -value]
    out = np.choose(value % 8, arms)
    return out + np.arange(value.size), np.where(value % 8 == 2, value, _UNWRITTEN)


def _short_circuit(value: Words, block: int) -> tuple[Words, Words]:
    a, b, c, d = (value & bit != 0 for bit in (1, 2, 4, 8))
    asked = 1 + 2 * a + ~(a & b) * (4 + 8 * c)
    return np.where(a & b | c & ~d, value, np.arange(value.size)), asked


def _call_barrier(value: Words, block: int) -> tuple[Words, Words]:
    results = np.zeros(covering(value.size, block) * block, np.int64)
    results[: value.size] = value + value % 2 * np.gcd(value // 2 % 256, value // 512 % 64)
    out = results.reshape(-1, block)[:, ::-1].ravel()[: value.size]
    return out, np.where(out & 2, np.gcd(out % 256, 36), _UNWRITTEN)


class Pattern(NamedTuple):
    name: str
    entry: str
    reference: Callable[[Words, int], tuple[Words, Words]]


PATTERNS = [
    Pattern("if/else", "diverge_if_else", _if_else),
    Pattern("nested", "diverge_nested", _nested),
    Pattern("data-dependent loop", "diverge_loop", _loop),
    Pattern("break/continue", "diverge_break_continue", _break_continue),
    Pattern("early return", "diverge_early_return", _early_return),
    Pattern("switch", "diverge_switch", _switch),
    Pattern("short-circuit", "diverge_short_circuit", _short_circuit),
    Pattern("call and barrier", "diverge_call_barrier", _call_barrier),
]


def _values(bench: Bench, count: int) -> NDArray[np.uint32]:
    """The first warp agrees. After it the lowest four bits, which pick paths, take every value."""
    warp = min(bench.shapes.limits.warp, bench.shapes.block)
    count = max(count, warp + 17)
    values: NDArray[np.uint32] = bench.random.integers(0, 1 << 28, count, np.uint32) << 4
    values[warp:] |= (bench.random.permutation(count - warp) % 16).astype(np.uint32)
    values[:warp] = values[0] | 7
    return values


def divergence(bench: Bench) -> None:
    for name, entry, reference in PATTERNS:
        with bench.case(name):
            for block in bench.shapes.every_block[:2]:
                values = _values(bench, bench.shapes.elements(block))
                n = values.size
                out, side = bench.output("out", n, np.uint32), bench.output("side", n, np.uint32)
                bench.launch_over(entry, n, block, bench.input("in", values), out, side, n)
                expected = reference(values.astype(np.int64), block)
                bench.expect(out, expected[0])
                bench.expect(side, expected[1])
