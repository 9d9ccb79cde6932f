"""What every backend offers, as plain HIP-style kernels over the runtime's public calls."""

import collections
import contextlib
import functools
import math
import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warpforge._backends import operands, reference
from warpforge._backends.checking import Checker
from warpforge._backends.choices import Tier
from warpforge._backends.dtypes import BFLOAT16, FLOAT32, DType, Floats
from warpforge._backends.host_arrays import TypedArray, host_numbers, type_of_call
from warpforge._backends.interface import Backend, Mode
from warpforge._backends.operands import FLOAT_BYTES, Problem, Shape
from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.packing import Address, Resident
from warpforge._backends.vortex.runtime import Runtime
from warpforge._journal import simulation
from warpforge._resources import resource

# A simulator is slow, and these kernels end: the limit is only for a device that has hung.
_PATIENCE_S, _PATIENCE_A_FLOP_S = 600.0, 0.01

# A finaliser can run inside any call, even one that holds the runtime's lock. So it only notes.
_dead: "weakref.WeakKeyDictionary[Runtime, collections.deque[Address]]" = (
    weakref.WeakKeyDictionary()
)


class VortexArray(TypedArray, Resident):
    """Row-major. Whatever its type, the device holds each element as a float32."""

    def __init__(self, owner: "Operations", shape: Shape, dtype: DType) -> None:
        self._owner, self.shape, self._dtype = owner, shape, dtype
        self._pointer = None
        if count := math.prod(shape):
            self._pointer = owner.malloc(count * FLOAT_BYTES)
            weakref.finalize(self, owner._dead.append, self._pointer).atexit = False

    def _write(self, values: Floats) -> "VortexArray":
        if self._pointer is not None:
            self._owner.memcpy(self._pointer, np.ascontiguousarray(values).reshape(-1))
        return self

    def _read(self) -> Floats:
        values = np.empty(self.shape, np.float32)
        if self._pointer is not None:
            self._owner.memcpy(values.reshape(-1), self._pointer)
        return values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a device array cannot reach the host without a copy")
        own = np.float32 if self._dtype is BFLOAT16 else self._dtype.stored
        return self._read().astype(own if dtype is None else dtype, copy=False)

    def __float__(self) -> float:
        return float(self._read())

    def __reduce__(self) -> NoReturn:
        raise TypeError("a device array cannot be copied or pickled: use numpy.asarray on it")

    def __repr__(self) -> str:
        return f"<warpforge array {self.shape} of {self._dtype} on vortex:0>"


class Operations(Backend):
    """Every tier and salt level runs the same kernels, so that a program runs anywhere."""

    _runtime: Runtime  # Backends with the same one share memory.

    def __init__(self, mode: Mode) -> None:
        super().__init__(mode)
        self._dead = _dead.setdefault(self._runtime, collections.deque())
        self._checker = Checker("vortex")
        self._operation_kernels: dict[str, Any] = {}

    @abstractmethod
    def get_device_properties(self) -> Any: ...

    @abstractmethod
    def malloc(self, size_bytes: int) -> Address: ...

    @abstractmethod
    def free(self, pointer: Any) -> None: ...

    @abstractmethod
    def memcpy(self, destination: Any, source: Any) -> None: ...

    @abstractmethod
    def compile(self, source: Any) -> Any: ...

    @abstractmethod
    def launch_kernel(
        self,
        kernel: Any,
        grid: Any,
        block: Any,
        arguments: Any,
        shared_bytes: int = 0,
        *,
        timeout_s: float = ...,
    ) -> Any: ...

    def _free_dead_arrays(self) -> None:
        while True:
            try:
                pointer = self._dead.popleft()
            except IndexError:
                return
            with contextlib.suppress(VortexError):  # No fault of the call that happens to be here.
                self.free(pointer)

    def _gathered(self, operation: str, value: Any) -> VortexArray | NDArray[Any]:
        is_here = isinstance(value, VortexArray) and value._owner._runtime is self._runtime
        return value if is_here else host_numbers(operation, value)

    def _placed(self, value: VortexArray | NDArray[Any], dtype: DType) -> VortexArray:
        if isinstance(value, VortexArray):
            if value._dtype is dtype:
                return value
            value = value._read()
        return VortexArray(self, value.shape, dtype)._write(dtype.rounded(value))

    def _launch_operation(
        self, problem: Problem, arrays: Sequence[VortexArray], result: VortexArray
    ) -> None:
        name, device = problem.operation, self.get_device_properties()
        if name not in self._operation_kernels:
            path = resource("kernels", "vortex", "operations", f"{name}.hip")
            self._operation_kernels[name] = self.compile(Path(path))
        launch = functools.partial(
            self.launch_kernel,
            self._operation_kernels[name],
            timeout_s=_PATIENCE_S + _PATIENCE_A_FLOP_S * problem.flops,
        )
        count = math.prod(problem.shape if name == "dot" else result.shape)
        threads = 1 << device.max_threads_per_block.bit_length() - 1
        blocks = max(min(-(-count // threads), device.cores), 1)
        if problem.walk:
            launch(1, 1, [*arrays, result, *problem.walk])
        elif name == "matmul":
            a, b, bias = (*arrays, None)[:3]
            launch(blocks, threads, [a, b, bias, result, *problem.shape, problem.relu])
        elif name == "dot":
            sums = result if blocks == 1 else VortexArray(self, (blocks,), FLOAT32)
            launch(blocks, threads, [*arrays, sums, count], threads * FLOAT_BYTES)
            if blocks > 1:
                launch(1, threads, [sums, None, result, blocks], threads * FLOAT_BYTES)
        else:
            launch(blocks, threads, [*arrays, result, count])

    def _computed(
        self, problem: Problem, given: Sequence[VortexArray | NDArray[Any]]
    ) -> VortexArray:
        tier, result = self.tier, VortexArray(self, problem.result_shape, problem.dtype)
        if 0 in result.shape:
            return result
        arrays = [self._placed(value, problem.dtype) for value in given]
        with simulation.operation(
            problem.operation,
            tier=tier.value,
            shape=problem.shape,
            flops=problem.flops,
            moved_bytes=problem.moved_bytes,
            dtype=problem.dtype.name,
        ):
            self._launch_operation(problem, arrays, result)
        if problem.dtype is not FLOAT32:  # Vortex has no half precision.
            result._write(problem.dtype.rounded(result._read()))
        if tier is Tier.CORRECTNESS:
            on_host = [array._read() for array in arrays]
            expected = reference.compute(problem, on_host)
            self._checker.check(
                problem, result._read(), expected, reference.tolerance(problem, on_host)
            )
        return result

    def _operate(
        self, operation: str, describe: Callable[..., Problem], *values: Any, dtype: Any = None
    ) -> VortexArray:
        found = type_of_call(operation, values, dtype)
        given = [self._gathered(operation, value) for value in values]
        shapes = [operand.shape for operand in given]
        problem = describe(*shapes) if found is FLOAT32 else describe(*shapes, dtype=found)
        self._free_dead_arrays()
        try:
            return self._computed(problem, given)
        finally:
            self._free_dead_arrays()

    def array(self, value: Any, dtype: Any = None) -> VortexArray:
        found = type_of_call("array", [value], dtype)
        self._free_dead_arrays()
        return self._placed(self._gathered("array", value), found)

    def add(self, a: Any, b: Any) -> VortexArray:
        return self._operate("add", operands.add, a, b)

    def relu(self, a: Any) -> VortexArray:
        return self._operate("relu", operands.relu, a)

    def dot(self, a: Any, b: Any) -> VortexArray:
        return self._operate("dot", operands.dot, a, b)

    def matmul(
        self, a: Any, b: Any, bias: Any = None, relu: bool = False, *, dtype: Any = None
    ) -> VortexArray:
        describe = functools.partial(operands.matmul, relu=bool(relu))
        given = (a, b) if bias is None else (a, b, bias)
        return self._operate("matmul", describe, *given, dtype=dtype)

    def partial_sums(self, a: Any, b: Any, element: tuple[int, int] | None = None) -> VortexArray:
        describe = functools.partial(operands.partial_sums, element=element)
        return self._operate("partial_sums", describe, a, b)

    def calibrate(self, operation: str, *arrays: Any) -> NoReturn:
        raise VortexError(
            "the vortex backend has no salt to calibrate: each launch has the device's own "
            "counters, in the trace",
            Status.NOT_SUPPORTED,
        )
