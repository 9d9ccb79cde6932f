"""A device in a worker, made to look as if neither ever ended.

The host has a copy of all that must last: each allocation, and each kernel's variables. Whatever
the device lacks is sent when it is needed, and what a launch did is taken only if it succeeded.
"""

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from warpforge._backends.vortex import failures, library, memory, properties
from warpforge._backends.vortex.connection import Connection, WorkerError
from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.kernel import Kernel
from warpforge._backends.vortex.memory import LINE_BYTES, Allocation, Bytes, rounded_up
from warpforge._errors import warn
from warpforge._journal import simulation

# SimX allows any access where no flag is set. This one is set, and allows nothing.
_READ, _WRITE, _NO_ACCESS = 1, 2, 4
_MESSAGE_BYTES = 1 << 20  # Larger ones fall out of the processor's cache, and take longer.
# Each time that it is opened, SimX leaks a megabyte, and a descriptor for each bank of memory.
_RUNS_FOR_A_WORKER, _MOST_DESCRIPTORS = 100, 500
# Left open: a page beside a reservation, Vortex's thread-local data after an image, and room for
# larger stacks than usual.
_MARGIN_BYTES, _THREAD_LOCAL_BYTES, _STACK_ROOM_BYTES = 8 << 10, 16 << 20, 256 << 20
_SENTINELS = np.full(memory.COUNTER_BYTES // 8, failures.SENTINEL, "<u8").view(np.uint8)

Piece = tuple[int, Bytes]


class Run(NamedTuple):
    start_ns: int
    end_ns: int
    blocks: list[list[int]]  # Each core's counters.
    dump: str
    allocations: dict[Allocation, Bytes]
    variables: list[Piece]


def _messages(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Small pieces share a message, and large ones are cut."""
    message: list[Piece] = []
    size_bytes = 0
    for address, data in pieces:
        for at in range(0, data.size, _MESSAGE_BYTES):
            message.append((address + at, data[at : at + _MESSAGE_BYTES]))
            if (size_bytes := size_bytes + message[-1][1].size) >= _MESSAGE_BYTES:
                yield message
                message, size_bytes = [], 0
    if message:
        yield message


def _lines(data: bytes, size_bytes: int) -> Bytes:
    padded = np.zeros(rounded_up(size_bytes, LINE_BYTES), np.uint8)
    padded[: len(data)] = np.frombuffer(data, np.uint8)
    return padded


class Machine:
    """For one thread at a time."""

    def __init__(self, found: library.Library) -> None:
        self._library = found
        self.connection: Connection | None = None
        self._variables: weakref.WeakKeyDictionary[Kernel, list[Piece]]
        self._variables = weakref.WeakKeyDictionary()
        self._start(None)
        self._first_stamps = library.stamps([found.path, *self._files])
        self.heap = memory.Heap(self.properties)

    def is_rebuilt(self) -> bool:
        """Whether the library's files have changed since the first worker loaded them."""
        return library.stamps(self._first_stamps) != self._first_stamps

    def _ask(self, name: str, *arguments: object, **options: float) -> Any:
        assert self.connection
        return self.connection.ask(name, *arguments, **options)

    def _forget_device(self) -> None:
        self._is_open = False
        self._sent: set[Allocation] = set()
        self._image_places: list[int] = []

    def _start(self, known: simulation.Device | None) -> None:
        self.end()
        self._runs = 0
        self.resident: Kernel | None = None
        with simulation.call("open", known) as call, self._ended_on_failure():
            self.connection = Connection(self._library.environment())
            path, version = library.load(self._library, self.connection)
            try:
                self._ask("open")
                capabilities, mapped = self._ask("describe", self._library.driver_file)
                self._files = [path, *properties.own_files(self._library, mapped)]
                self.properties, self.device = properties.describe(
                    self._library, path, version, capabilities, mapped
                )
                self._lay_out()
                self._send_sentinels()
                blocks = self._ask("counters", self.properties.cores)
            except WorkerError as error:
                raise VortexError(
                    f"{path} cannot open a device with VORTEX_DRIVER={self._library.driver}, which "
                    f"needs {self._library.driver_file} and its libraries beside it or on "
                    f"LD_LIBRARY_PATH: {error}",
                    Status.NO_DEVICE,
                ) from None
            if any(block[0] != failures.SENTINEL for block in blocks):
                raise VortexError(
                    f"{path} does not keep its counters at {memory.COUNTERS:#x}: use a build of "
                    "Vortex from 2.2 to commit 31e4765d, with its usual memory map",
                    Status.NOT_SUPPORTED,
                )
            call.device = self.device
        if known and known != self.device:
            warn(f"{path} was rebuilt while in use: later launches run on the new build")

    def _lay_out(self) -> None:
        low_bytes = min(memory.HEAP_END, self.properties.memory_bytes)
        arguments = memory.ARGUMENTS, memory.MOST_ARGUMENT_BYTES, _READ | _WRITE
        self._ask("reserve", [(0, low_bytes, _NO_ACCESS), arguments])
        self._is_open = True

    def end(self) -> None:
        self._forget_device()
        if self.connection:
            self.connection.end()

    @contextlib.contextmanager
    def _ended_on_failure(self) -> Iterator[None]:
        """Then nothing is left of a step that was half done."""
        try:
            yield
        except GeneratorExit:  # Ctrl-C left it unfinished, and the worker is another call's by now.
            raise
        except BaseException:
            self.end()
            raise

    def prepare(self) -> None:
        """Have a worker, and an open device."""
        if not (self.connection and self.connection.is_alive):
            self._start(self.device)
        elif not self._is_open:
            with self._ended_on_failure():
                self._ask("open")
                self._lay_out()

    def _send(self, pieces: Iterable[Piece]) -> None:
        for message in _messages(pieces):
            self._ask("write", [(address, data.tobytes()) for address, data in message])

    def _fetch(self, places: Iterable[tuple[int, int]]) -> list[Piece]:
        pieces = [(address, np.empty(size_bytes, np.uint8)) for address, size_bytes in places]
        for message in _messages(pieces):
            answers = self._ask("read", [(address, data.size) for address, data in message])
            for (_, data), answer in zip(message, answers, strict=True):
                data[:] = np.frombuffer(answer, np.uint8)
        return pieces

    def _send_sentinels(self) -> None:
        self._send([(memory.COUNTERS, np.tile(_SENTINELS, self.properties.cores))])

    def write(self, allocation: Allocation, offset: int, data: Bytes) -> None:
        """A part of what the device lacks waits for the next launch, which sends it all."""
        self.prepare()
        if allocation not in self._sent and data.size < allocation.size_bytes:
            allocation.shadow[offset : offset + data.size] = data
            return
        start, end = offset - offset % LINE_BYTES, rounded_up(offset + data.size, LINE_BYTES)
        with self._ended_on_failure():
            allocation.shadow[offset : offset + data.size] = data
            self._send([(allocation.address + start, allocation.shadow[start:end])])
            self._sent.add(allocation)

    def read(self, allocation: Allocation, offset: int, size_bytes: int) -> Bytes:
        """From the device, unless all that it had has been read back and it was closed."""
        if allocation not in self._sent or not (self.connection and self.connection.is_alive):
            return allocation.shadow[offset : offset + size_bytes]
        before = offset % LINE_BYTES
        place = allocation.address + offset - before, rounded_up(before + size_bytes, LINE_BYTES)
        with self._ended_on_failure():
            return self._fetch([place])[0][1][before : before + size_bytes]

    def free(self, allocation: Allocation) -> None:
        self._sent.discard(allocation)
        self.heap.free(allocation)

    def upload(self, kernel: Kernel) -> None:
        """In place of the resident kernel, and with its variables as its last launch left them.

        Not by vx_upload_kernel_bytes, which makes variables with a starting value read-only.
        """
        self.prepare()
        start = kernel._start
        image = _lines(kernel._program.image[16:], kernel._end - start)
        places = [(start, image.size, _READ)]
        if self._library.driver == "simx":  # Wild pointers fault on both sides of it.
            top = memory.stacks_start(self.properties) - _STACK_ROOM_BYTES
            after = rounded_up(kernel._end + _THREAD_LOCAL_BYTES, _MARGIN_BYTES)
            sides = (memory.IMAGES, start - _MARGIN_BYTES), (after, top)
            places += [(low, high - low, _NO_ACCESS) for low, high in sides if high > low]
        with self._ended_on_failure():
            self._ask("release", self._image_places)
            self._ask("reserve", places)
            self._image_places = [place[0] for place in places]
            # To the end of the line, as Vortex's own kernels keep thread-local data after theirs.
            if writable_bytes := start + image.size - kernel._variables:
                self._ask("permit", [(kernel._variables, writable_bytes, _READ | _WRITE)])
            self._send([(start, image), *self._variables.get(kernel, ())])
            self.resident = kernel

    def run(
        self, kernel: Kernel, arguments: bytes, group: str, timeout_s: float, *, is_replay: bool
    ) -> Run:
        """From the host's copy, which it leaves as it was: see `accept`."""
        self.prepare()
        assert self.connection
        transcript = self.connection.transcript
        with self._ended_on_failure():
            if not self._image_places or self.resident is not kernel:
                self.upload(kernel)
            self._restore(arguments)
            transcript.is_muted = is_replay
            request = kernel._start, memory.ARGUMENTS, simulation.CLASSES[group]
            try:
                start_ns, end_ns = self._ask("run", *request, timeout_s=timeout_s)
            except WorkerError as error:
                raise failures.of_worker(kernel, self.heap, error, timeout_s) from None
            words = transcript.last_words()
            blocks = self._ask("counters", self.properties.cores)
            if failure := failures.of_counters(kernel, self.heap, blocks, words):
                raise failure
            run = Run(start_ns, end_ns, blocks, "", {}, [])
            if not is_replay:
                run = self._with_effects(run, kernel)
            self._reset()
        return run

    def _restore(self, arguments: bytes) -> None:
        counters = memory.COUNTERS, memory.COUNTER_BYTES * self.properties.cores, _WRITE
        # To whole words, as a compiler may read one to get its last bytes.
        live = [
            (each.address, rounded_up(each.size_bytes, 4), _READ | _WRITE) for each in self.heap
        ]
        self._ask("permit", [(0, self.heap.end, _NO_ACCESS), counters, *live])
        pieces = [(each.address, each.shadow) for each in self.heap if each not in self._sent]
        self._send([*pieces, (memory.ARGUMENTS, _lines(arguments, len(arguments)))])
        self._send_sentinels()

    def _with_effects(self, run: Run, kernel: Kernel) -> Run:
        """A kernel can reach any allocation, through pointers that it finds in another."""
        pieces = self._fetch((each.address, each.shadow.size) for each in self.heap)
        start = kernel._variables - kernel._variables % LINE_BYTES
        return run._replace(
            dump=self._ask("dump").decode(errors="replace"),
            allocations={each: data for each, (_, data) in zip(self.heap, pieces, strict=True)},
            variables=self._fetch([(start, rounded_up(kernel._end - start, LINE_BYTES))]),
        )

    def _reset(self) -> None:
        """SimX's DRAM keeps its open rows and refresh clock, so one run would shift the next's
        cycles. A device that is opened anew has no past."""
        self._sent.clear()
        if self._library.driver != "simx":
            self._ask("release", self._image_places)
            self._image_places = []
            return
        self._forget_device()
        self._runs += 1
        with contextlib.suppress(WorkerError):  # The run itself is complete.
            if self._ask("close") > _MOST_DESCRIPTORS or self._runs >= _RUNS_FOR_A_WORKER:
                self.end()

    def accept(self, kernel: Kernel, run: Run) -> None:
        """All of it, even if Ctrl-C comes half way."""
        try:
            self._take(kernel, run)
        except BaseException:
            self._take(kernel, run)
            raise

    def _take(self, kernel: Kernel, run: Run) -> None:
        self._variables[kernel] = run.variables
        for allocation, data in run.allocations.items():
            allocation.shadow = data
