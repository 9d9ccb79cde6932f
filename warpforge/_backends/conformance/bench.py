"""Where a part puts its arrays, launches its kernels and checks what they left."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warpforge._backends.conformance.runner import Buffer, Runner, Scalar, Triple
from warpforge._backends.conformance.shapes import Shapes, covering
from warpforge._errors import WarpForgeError

# As a float it is huge, and so spoils any sum. NaN would pass for a result that should be NaN.
POISON = 0xF5
GUARD_BYTES = 256


class MismatchError(Exception):
    """The device did all that it was asked, and the result is wrong."""


class Array(NamedTuple):
    """On the device, between two guard zones."""

    name: str
    buffer: Buffer
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    size_bytes: int


def poisoned(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    values = np.empty(shape, dtype)
    values.view(np.uint8).fill(POISON)
    return values


def _shown(value: Any) -> str:
    return str(value) + " (never written)" * (set(value.tobytes()) == {POISON})


def compare(name: str, values: NDArray[Any], expected: NDArray[Any]) -> None:
    """Exactly, but that any NaN equals any other, and -0 equals 0."""
    assert values.shape == expected.shape
    wrong = (values != expected) & ((values == values) | (expected == expected))
    if wrong.any():
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        raise MismatchError(
            f"{name}[{', '.join(map(str, first))}] is {_shown(values[first])}, and should be "
            f"{_shown(expected[first])}; {wrong.sum():,} of {wrong.size:,} are wrong"
        )


def _triple(sides: int | tuple[int, ...]) -> Triple:
    x, y, z, *_ = (*((sides,) if isinstance(sides, int) else sides), 1, 1)
    return x, y, z


class Bench:
    def __init__(
        self, runner: Runner, path: str, shapes: Shapes, starting: Callable[[str], None]
    ) -> None:
        self.shapes, self.random = shapes, np.random.default_rng(0)
        self.failures: list[str] = []
        self.notes: list[str] = []
        self.cycles: list[int | None] = []  # Of each launch.
        self.cases, self.errors = 0, 0
        self._runner, self._path, self._starting = runner, path, starting
        self._arrays: list[Array] = []
        self._inputs: list[tuple[Array, NDArray[Any]]] = []

    @contextlib.contextmanager
    def case(self, label: str) -> Iterator[None]:
        """It ends at its first fault. Its arrays are then freed, and the next case runs."""
        self.cases += 1
        self._starting(label)
        try:
            yield
            for array, values in self._inputs:
                compare(f"the input {array.name}", self.read(array), values)
            while self._arrays:
                self._runner.free(self._arrays.pop().buffer)
        except (MismatchError, WarpForgeError) as error:
            self.failures.append(f"{label}: {error}")
            self.errors += isinstance(error, WarpForgeError)
        finally:
            self._inputs.clear()
            while self._arrays:
                with contextlib.suppress(WarpForgeError):  # A fault may have taken it.
                    self._runner.free(self._arrays.pop().buffer)

    def whole(self, shape: int | tuple[int, ...], most: int) -> NDArray[np.float32]:
        """Whole numbers, whose sums are exact in any order. None is 0, so every term counts."""
        signs = self.random.choice([-1, 1], shape)
        return np.asarray(self.random.integers(1, most + 1, shape) * signs, np.float32)

    def array(self, name: str, values: NDArray[Any]) -> Array:
        """One that kernels may change."""
        guard = poisoned(GUARD_BYTES, np.uint8)
        content = np.concatenate([guard, values.ravel().view(np.uint8), guard])
        buffer = self._runner.allocate(content.size)
        self._arrays.append(Array(name, buffer, values.shape, values.dtype, values.nbytes))
        self._runner.write(buffer, 0, content)
        return self._arrays[-1]

    def input(self, name: str, values: NDArray[Any]) -> Array:
        """One that must be the same when the case ends."""
        self._inputs.append((array := self.array(name, values), values))
        return array

    def output(self, name: str, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.array(name, poisoned(shape, dtype))

    def write_at(self, array: Array, offset_bytes: int, values: NDArray[Any]) -> None:
        self._runner.write(array.buffer, GUARD_BYTES + offset_bytes, values)

    def read_at(self, array: Array, offset_bytes: int, size_bytes: int) -> NDArray[np.uint8]:
        content = np.zeros(size_bytes, np.uint8)
        self._runner.read(content, array.buffer, GUARD_BYTES + offset_bytes)
        return content

    def read(self, array: Array) -> NDArray[Any]:
        """Its values, if its guard zones are whole."""
        content = self.read_at(array, -GUARD_BYTES, array.size_bytes + 2 * GUARD_BYTES)
        spoiled = content != POISON
        spoiled[GUARD_BYTES:-GUARD_BYTES] = False
        if spoiled.any():
            index = (int(spoiled.argmax()) - GUARD_BYTES) // array.dtype.itemsize
            [value] = np.frombuffer(
                content, array.dtype, 1, GUARD_BYTES + index * array.dtype.itemsize
            )
            count = array.size_bytes // array.dtype.itemsize
            raise MismatchError(
                f"{array.name} has {count:,} elements, and {value!s} was written outside it, "
                f"at index {index}"
            )
        return content[GUARD_BYTES:-GUARD_BYTES].view(array.dtype).reshape(array.shape)

    def expect(self, array: Array, expected: NDArray[Any]) -> None:
        compare(array.name, self.read(array), expected.astype(array.dtype))

    def launch(
        self,
        entry: str,
        grid: int | tuple[int, ...],
        block: int | tuple[int, ...],
        *arguments: Array | Scalar | int | float,
        shared_bytes: int = 0,
    ) -> None:
        """A plain number is an `int` or a `float`."""
        values = [self._argument(argument) for argument in arguments]
        shape = _triple(grid), _triple(block), shared_bytes
        self.cycles.append(self._runner.launch(self._path, entry, *shape, values))

    def launch_over(
        self, entry: str, count: int, block: int, *arguments: Array | Scalar | int | float
    ) -> None:
        """With a thread for each of `count` things."""
        self.launch(entry, covering(count, block), block, *arguments)

    def _argument(self, argument: Array | Scalar | int | float) -> Buffer | Scalar:
        if isinstance(argument, Array):
            return self._runner.offset(argument.buffer, GUARD_BYTES)
        if isinstance(argument, np.generic):
            return argument
        return np.int32(argument) if isinstance(argument, int) else np.float32(argument)
