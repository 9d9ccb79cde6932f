"""HIP's host calls: each is checked, made under one lock, and journalled, even if it fails."""

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from warpforge._backends.vortex import library, limits, packing
from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.kernel import Kernel, Result
from warpforge._backends.vortex.machine import Machine
from warpforge._backends.vortex.memory import Bytes, Pointer
from warpforge._backends.vortex.properties import Properties
from warpforge._errors import warn
from warpforge._journal import current, simulation

_Method = TypeVar("_Method", bound=Callable[..., Any])
_ROUTES = {
    (True, False): simulation.UPLOAD,
    (False, True): simulation.DOWNLOAD,
    (True, True): simulation.ON_DEVICE,
}


def _invalid(why: str) -> VortexError:
    return VortexError(why, Status.INVALID_VALUE)


def _host_bytes(value: Any, role: str, *, is_written: bool) -> Bytes:
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    else:
        try:
            array = np.asarray(memoryview(value))
        except (TypeError, ValueError):
            kind = type(value).__name__
            why = f"{role} is of type {kind}: give a pointer from malloc, a NumPy array or bytes"
            raise _invalid(why) from None
    if array.dtype.hasobject:
        raise _invalid(f"{role} holds Python objects: give an array of numbers")
    if is_written and (not array.flags.writeable or isinstance(value, np.generic)):
        raise _invalid(f"{role} is read-only: give a NumPy array or a bytearray")
    if is_written and not array.flags.c_contiguous:
        raise _invalid(f"{role} is not contiguous: copy into an array that is, in C's order")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _unwrapped(value: Any) -> Any:
    """The result of an operation, such as `add`, stands for its pointer."""
    if not isinstance(value, packing.Resident):
        return value
    if value._pointer is None:
        raise _invalid(f"{value!r} is empty, so it has no memory on the device")
    return value._pointer


def _is_recording() -> bool:
    writer = current.writer()
    return writer is not None and not writer.paused


def _in_turn(method: _Method) -> _Method:
    """Whoever has the lock waits for the worker only so long.

    Not a context manager, whose entry or exit Ctrl-C could cut short with the lock still held.
    """

    @functools.wraps(method)
    def call(self: "Runtime", *arguments: Any) -> Any:
        if os.getpid() != self._owner:
            raise VortexError(
                f"this Vortex backend belongs to process {self._owner}, and this one was forked "
                'from it: call warpforge.backend("vortex") here for a device of its own',
                Status.NOT_SUPPORTED,
            )
        with self._lock:
            if self._is_busy:
                why = "Vortex cannot be called from a signal handler or finaliser during a call"
                raise VortexError(why, Status.NOT_SUPPORTED)
            try:
                self._is_busy = True
                return method(self, *arguments)
            finally:
                self._is_busy = False

    return cast(_Method, call)


class Runtime:
    """A library and its device. All of a process's backends on that library share it."""

    def __init__(self, found: library.Library) -> None:
        self._owner, self._lock = os.getpid(), threading.RLock()
        self._is_busy = False
        self.machine = Machine(found)

    @property
    def properties(self) -> Properties:
        return self.machine.properties

    @_in_turn
    def synchronize(self) -> None:
        with simulation.call("synchronize", self.machine.device):
            pass  # Each call has finished by the time that it gives up its turn.

    @_in_turn
    def malloc(self, size_bytes: int) -> Pointer:
        with simulation.call("malloc", self.machine.device, size_bytes=size_bytes) as call:
            call.size_bytes = limits.whole_number(size_bytes, "size_bytes")
            pointer = self.machine.heap.allocate(call.size_bytes)
            call.address = pointer.address
        return pointer

    @_in_turn
    def free(self, pointer: Pointer | None) -> None:
        if pointer is None:
            return
        with simulation.call("free", self.machine.device) as call:
            if isinstance(pointer, packing.Resident):
                why = f"{pointer!r} is freed once it is dropped: free only what malloc gave"
                raise VortexError(why, Status.INVALID_DEVICE_POINTER)
            allocation = self.machine.heap.allocation_of(pointer, "the pointer to free")
            if offset := pointer.address - allocation.address:
                why = f"the pointer to free is at offset {offset:,} of {allocation}: give its start"
                raise VortexError(why, Status.INVALID_DEVICE_POINTER)
            call.address, call.size_bytes = allocation.address, allocation.size_bytes
            self.machine.free(allocation)

    @_in_turn
    def memcpy(self, destination: Any, source: Any, size_bytes: int | None) -> None:
        destination, source = _unwrapped(destination), _unwrapped(source)
        is_to, is_from = isinstance(destination, Pointer), isinstance(source, Pointer)
        route = _ROUTES.get((is_to, is_from))
        with simulation.copy(self.machine.device, route, size_bytes) as call:
            if route is None:
                raise _invalid(
                    f"memcpy's sides are of types {type(destination).__name__} and "
                    f"{type(source).__name__}: at least one must be a pointer from malloc"
                )
            call.address = (destination if is_to else source).address
            if is_to and is_from:
                if size_bytes is None:
                    raise _invalid("a copy between two device pointers needs size_bytes")
                size_bytes = limits.whole_number(size_bytes, "size_bytes")
            else:
                role = "the source" if is_to else "the destination"
                host = _host_bytes(source if is_to else destination, role, is_written=is_from)
                size_bytes = host.size if size_bytes is None else size_bytes
                if (size_bytes := limits.whole_number(size_bytes, "size_bytes")) > host.size:
                    raise _invalid(f"size_bytes is {size_bytes:,}, and {role} has {host.size:,}")
            call.size_bytes = size_bytes
            if is_from:
                data = self.machine.read(
                    *self.machine.heap.locate(source, size_bytes, "the source"), size_bytes
                )
            else:
                data = host[:size_bytes]
            if is_to:
                self.machine.write(
                    *self.machine.heap.locate(destination, size_bytes, "the destination"), data
                )
            else:
                host[:size_bytes] = data

    @_in_turn
    def memset(self, pointer: Pointer, byte: int, size_bytes: int) -> None:
        with simulation.copy(self.machine.device, simulation.MEMSET, size_bytes) as call:
            call.size_bytes = size_bytes = limits.whole_number(size_bytes, "size_bytes")
            if not isinstance(byte, int | np.integer) or not -128 <= byte <= 255:
                raise _invalid(f"memset's byte is {byte!r:.80}: give a whole number from 0 to 255")
            pointer = _unwrapped(pointer)
            place = self.machine.heap.locate(pointer, size_bytes, "the destination")
            call.address = pointer.address
            self.machine.write(*place, np.broadcast_to(np.uint8(int(byte) & 255), size_bytes))

    @_in_turn
    def launch(
        self,
        kernel: Kernel,
        grid: Any,
        block: Any,
        values: Sequence[Any] | Mapping[str, Any],
        shared_bytes: int,
        timeout_s: float,
        counters: str | None,
    ) -> Result:
        if not isinstance(kernel, Kernel):
            raise _invalid(f"the kernel is {kernel!r:.80}: give what `compile` or `load` gave")
        machine = self.machine
        with simulation.launch(machine.device, kernel.name) as call:
            call.grid = grid = limits.triple(kernel, grid, "grid")
            call.block = block = limits.triple(kernel, block, "block")
            shared_bytes = limits.whole_number(shared_bytes, "shared_bytes")
            timeout_s = limits.seconds(timeout_s)
            first, *others = limits.counter_groups(counters, _is_recording())
            machine.prepare()
            limits.check_image(kernel, machine.properties)
            limits.check_shape(kernel, machine.properties, block, shared_bytes)
            call.device, call.dynamic_shared_bytes = machine.device, shared_bytes
            call.static_shared_bytes = kernel._program.static_shared_bytes
            arguments = packing.pack(kernel._program, grid, block, shared_bytes, values)
            for pointer in packing.addresses(values):
                machine.heap.allocation_of(pointer, f"{kernel.name}: an argument")
            if machine.resident is not kernel:
                with simulation.upload(machine.device, kernel.name, len(kernel._program.image)):
                    machine.upload(kernel)
            run = machine.run(kernel, arguments, first, timeout_s, is_replay=False)
            blocks: dict[str | None, list[list[int]]] = {first: run.blocks}
            for group in others:
                try:
                    again = machine.run(kernel, arguments, group, timeout_s, is_replay=True)
                    blocks[group] = again.blocks
                except VortexError as error:
                    warn(f"a launch has no {group} counters, as its replay failed: {error}")
            machine.accept(kernel, run)
            counts = simulation.decode(machine.device, blocks)
            call.ran(run.start_ns, run.end_ns, counts)
        return Result(
            cycles=counts.total["cycles"],
            instructions=counts.total["instructions"],
            wall_ns=run.end_ns - run.start_ns,
            counters=dict(counts.total),
            cores=tuple(map(dict, counts.cores)),
            dump=run.dump,
        )


_runtimes: dict[library.Library, Runtime] = {}
_opening = threading.Lock()


def shared() -> Runtime:
    """Of the library that the environment names now, as it is on disk now."""
    found = library.find()
    with _opening:
        if found not in _runtimes or _runtimes[found].machine.is_rebuilt():
            _runtimes[found] = Runtime(found)
        return _runtimes[found]


def _after_fork() -> None:
    global _opening
    _opening = threading.Lock()
    while _runtimes:
        _runtimes.popitem()[1].machine.end()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
