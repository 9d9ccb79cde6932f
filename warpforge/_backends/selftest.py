"""A backend against the CPU, in every tier and at every level of salt."""

import enum
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from warpforge._backends import checking, dlpack, operands, reference
from warpforge._backends.choices import Salt, Tier
from warpforge._backends.dtypes import FLOAT32, HALVES, DType
from warpforge._backends.gpu import GpuBackend
from warpforge._backends.interface import Backend, Mode
from warpforge._backends.operands import Floats, Problem, Shape
from warpforge._errors import WarpForgeError

MODES = [
    Mode(tier, salt)
    for tier in Tier
    for salt in Salt
    if tier is not Tier.PRODUCTION or salt is Salt.NONE
]
_ARRAYS: list[Shape] = [(0,), (3, 0, 2), (1,), (33, 7), (3, 5, 7), (8197,)]
_PRODUCTS = [(0, 3, 2), (3, 0, 2), (2, 3, 0), (1, 1, 1), (5, 7, 3), (8, 12, 20), (67, 65, 9)]
_LARGE_ARRAYS: list[Shape] = [(1 << 20,), (1023, 1025), (65, 129, 255)]
_LARGE_PRODUCTS = [(512, 512, 512), (1025, 513, 257), (2048, 2044, 68), (1, 4096, 1024)]
_TINY_ARRAYS: list[Shape] = [(0,), (33, 7), (4100,)]
_TINY_PRODUCTS = [(3, 0, 2), (8, 12, 20), (67, 5, 9)]
# On one compute unit these take each tiling, with whole slices and partial ones, and a dot loops.
_TILED_PRODUCTS = [(128, 132, 28), (64, 132, 28), (64, 129, 27)]
_HALF_PRODUCTS = [(3, 0, 2), (2, 8, 0), (1, 1, 1), (5, 7, 3), (8, 16, 24), (67, 136, 72)]
_LARGE_HALF_PRODUCTS = [(513, 257, 129), (2040, 2056, 72), (1, 4096, 1024)]
# On one compute unit these take Hopper's large tile, its small one, and the narrow copies.
_TILED_HALF_PRODUCTS = [(136, 200, 72), (72, 72, 72), (9, 129, 35)]
_STREAMED = 8197
_LONGEST_NAIVE_DOT = 1 << 14  # It is one thread, and would take minutes with salt.


class Size(enum.StrEnum):
    TINY = "tiny"
    QUICK = "quick"
    FULL = "full"


class Case(NamedTuple):
    problem: Problem
    values: str
    arrays: list[Floats]
    element: tuple[int, int] | None = None
    for_a_build: bool = False  # It is for the tuned kernels only, planned for one compute unit.
    shifted: bool = False  # Its operands start 4 bytes into their memory.

    def __str__(self) -> str:
        shapes = " and ".join(str(array.shape) for array in self.arrays)
        fused = " with ReLU" if self.problem.relu else ""
        how = ", unaligned" * self.shifted + ", planned for one unit" * self.for_a_build
        dtype = self.problem.dtype
        values = self.values if dtype is FLOAT32 else f"{self.values} {dtype}"
        return f"{self.problem.operation}{fused} of {shapes}, {values} values{how}"


class Outcome(NamedTuple):
    mode: Mode
    cases: int
    failures: list[str]


def _with_one(value: float) -> Callable[[Floats], Floats]:
    def plant(array: Floats) -> Floats:
        array.flat[array.size // 2] = value
        return array

    return plant


# Each is made from standard normal values. Sums of whole numbers are exact in any order.
_VALUES: dict[str, Callable[[Floats], Floats]] = {
    "random": lambda array: array,
    "whole": np.rint,
    "zero": np.zeros_like,
    "negative": lambda array: -np.abs(array),
    "tiny": lambda array: array * np.float32(1e-18),
    "subnormal": lambda array: array * np.float32(1e-40),
    "huge": lambda array: array * np.float32(1e18),
    "NaN": _with_one(np.nan),
    "Inf": _with_one(np.inf),
}


def _cases_of(values: str, shapes: list[Shape], products: Sequence[Shape]) -> Iterator[Case]:
    random = np.random.default_rng(0)

    def make(*shapes: Shape) -> list[Floats]:
        return [_VALUES[values](random.standard_normal(shape, np.float32)) for shape in shapes]

    for shape in shapes:
        a, b = make(shape, shape)
        yield Case(operands.add(shape, shape), values, [a, b])
        yield Case(operands.relu(shape), values, [a])
        yield Case(operands.dot((a.size,), (b.size,)), values, [a.ravel(), b.ravel()])
    for m, n, k in products:
        a, b, bias = make((m, k), (k, n), (n,))
        yield Case(operands.matmul(a.shape, b.shape), values, [a, b])
        yield Case(operands.matmul(a.shape, b.shape, (n,), relu=True), values, [a, b, bias])
        if m and n:
            last = (m - 1, n - 1)
            yield Case(operands.partial_sums(a.shape, b.shape, last), values, [a, b], last)


def _half_cases(dtype: DType, values: str, products: Sequence[Shape]) -> Iterator[Case]:
    for case in _cases_of(values, [], products):
        if case.problem.operation == "matmul":
            shapes = [array.shape for array in case.arrays]
            problem = operands.matmul(*shapes, relu=case.problem.relu, dtype=dtype)
            yield Case(problem, values, [dtype.rounded(array) for array in case.arrays])


def _cases_in(dtype: DType, size: Size) -> Iterator[Case]:
    for case in _half_cases(dtype, "whole", _TILED_HALF_PRODUCTS):
        if case.problem.relu:
            yield case._replace(for_a_build=True)
    if size is Size.TINY:
        yield from _half_cases(dtype, "random", [(5, 7, 3)])
        return
    large = _LARGE_HALF_PRODUCTS if size is Size.FULL else []
    yield from _half_cases(dtype, "random", _HALF_PRODUCTS + large)
    yield from _half_cases(dtype, "whole", _HALF_PRODUCTS)
    for values in ("negative", "huge", "NaN", "Inf"):
        yield from _half_cases(dtype, values, [(5, 7, 3), (8, 16, 24)])


def _cases_for_builds() -> Iterator[Case]:
    """Those that only a large shape or another library's view would reach."""
    for case in _cases_of("whole", [(_STREAMED,)], _TILED_PRODUCTS):
        if case.problem.operation == "dot" or case.problem.relu:
            yield case._replace(for_a_build=True)
        if case.problem.operation in ("add", "relu", "dot"):
            yield case._replace(for_a_build=True, shifted=True)


def cases(size: Size) -> Iterator[Case]:
    yield from _cases_for_builds()
    for dtype in HALVES:
        yield from _cases_in(dtype, size)
    if size is Size.TINY:
        yield from _cases_of("random", _TINY_ARRAYS, _TINY_PRODUCTS)
        for values in ("whole", "subnormal", "NaN"):
            yield from _cases_of(values, [(33, 7)], [(5, 7, 3)])
        return
    for values in _VALUES:
        if values not in ("random", "whole"):
            yield from _cases_of(values, [(33, 7)], [(5, 7, 3), (8, 12, 20)])
        elif size is Size.QUICK:
            yield from _cases_of(values, _ARRAYS, _PRODUCTS)
        else:
            yield from _cases_of(values, _ARRAYS + _LARGE_ARRAYS, _PRODUCTS + _LARGE_PRODUCTS)


def _cases_for_vortex() -> Iterator[Case]:
    """Its simulator runs some 100,000 cycles in a second."""
    yield from _cases_of("random", [(0,), (9, 7)], [(3, 0, 2), (5, 7, 3)])
    yield from _cases_of("NaN", [(5,)], [(2, 3, 2)])


class _Shifted:
    """A vector as another library would lend a slice of it."""

    def __init__(self, backend: GpuBackend, vector: Floats) -> None:
        self._whole, self._shape = backend.array(np.append(np.nan, vector)), vector.shape

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._whole.__dlpack_device__()

    def __dlpack__(self, **ordering: object) -> object:
        address = self._whole._address + operands.FLOAT_BYTES
        return dlpack.make(address, self._shape, self.__dlpack_device__(), self._whole)


def _call(backend: Backend, case: Case, arrays: Sequence[object]) -> Floats:
    call = getattr(backend, case.problem.operation)
    if (dtype := case.problem.dtype) is not FLOAT32:
        return np.asarray(call(*arrays, relu=case.problem.relu, dtype=dtype.name), np.float32)
    if case.element:
        return np.asarray(call(*arrays, case.element))
    return np.asarray(call(*arrays, relu=True) if case.problem.relu else call(*arrays))


def _result(backend: Backend, case: Case) -> Floats:
    if not (case.for_a_build and isinstance(backend, GpuBackend)):
        return _call(backend, case, case.arrays)
    arrays = [_Shifted(backend, array) if case.shifted else array for array in case.arrays]
    backend._launcher.planner.plan_for(1)
    try:
        return _call(backend, case, arrays)
    finally:
        backend.synchronize()  # A loan is kept until its call has landed.
        backend._launcher.planner.plan_for(0)


def _judge(case: Case, result: Floats, expected: Floats, allowed: Floats) -> str | None:
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return f"gave {result.shape} of {result.dtype}, and not {expected.shape} of float32"
    fault = reference.mismatch(result, expected, allowed, case.problem.dtype)
    return checking.describe(case.problem.operation, fault) if fault else None


def examine(
    backend: Backend,
    size: Size,
    tiers: Collection[Tier] = tuple(Tier),
    starting: Callable[[Mode, Case], None] = lambda mode, case: None,
) -> list[Outcome]:
    """Within a tier, salt must also leave every bit of each result as it was.

    The CPU has one way to compute, and is checked against float64. Vortex has no salt or size.
    """
    is_cpu = backend.name == "cpu"
    modes = MODES[:1] if is_cpu else [mode for mode in MODES if mode.tier in tiers]
    if is_vortex := backend.name == "vortex":
        modes = [mode for mode in modes if mode.salt is Salt.NONE]
    expect = reference.in_double if is_cpu else reference.compute
    failures: dict[Mode, list[str]] = {mode: [] for mode in modes}
    counts = dict.fromkeys(modes, 0)
    for case in _cases_for_vortex() if is_vortex else cases(size):
        long_dot = case.problem.operation == "dot" and case.problem.shape[0] > _LONGEST_NAIVE_DOT
        expected, allowed = expect(case.problem, case.arrays), reference.EXACT
        if case.values != "whole":
            allowed = reference.tolerance(case.problem, case.arrays)
        unsalted: dict[Tier, bytes] = {}
        for mode in modes:
            if long_dot and mode.tier is Tier.CORRECTNESS:
                continue
            if case.for_a_build and (is_cpu or mode.tier is not Tier.OPTIMIZED_OBSERVABLE):
                continue
            counts[mode] += 1
            starting(mode, case)
            failure: str | None
            try:
                with backend.instrumentation(mode.salt, tier=mode.tier), checking.silenced():
                    result = _result(backend, case)
            except WarpForgeError as error:
                failure = str(error)
            else:
                failure, bits = _judge(case, result, expected, allowed), result.tobytes()
                if not failure and unsalted.setdefault(mode.tier, bits) != bits:
                    failure = "salt changed the result"
            if failure:
                failures[mode].append(f"{case}: {failure}")
    return [Outcome(mode, counts[mode], failures[mode]) for mode in modes]
