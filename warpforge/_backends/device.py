"""The calls that differ between GPU vendors. All the rest of a GPU backend is shared.

Addresses and streams are integers, and stream 0 is the default one. Every method needs the device
to have been entered by `with`, and raises `WarpForgeError` when it fails.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from warpforge._errors import WarpForgeError

if TYPE_CHECKING:
    from warpforge._backends.dtypes import DType
    from warpforge._backends.templates.plan import Chip, Launch

Event = Any
Kernel = Any
Triple = tuple[int, int, int]


class AbsentError(WarpForgeError):
    """The machine lacks this vendor's GPU or BLAS, as opposed to having one that cannot be used."""


class DeviceFacts(NamedTuple):
    backend: str
    ordinal: int
    name: str
    uuid: str  # As the vendor's tools spell it.
    chip: "Chip"
    memory_bytes: int
    dlpack_type: int
    dlpack_default_stream: int  # What DLPack calls stream 0.
    ticks_per_second: int = 10**9  # Of the timer that salt reads; 0 if unknown.
    has_collector: bool = True  # Else the backend journals its own copies.
    salt_on_side_stream: bool = True  # Else it is read back behind its kernel.
    units_in_a_group: int = 1  # On RDNA, a chip's `compute_units` are pairs of them.


class Footprint(NamedTuple):
    registers: int  # Of one thread.
    blocks_per_unit: int


class Geometry(NamedTuple):
    grid: Triple
    block: Triple
    shared_bytes: int  # Dynamic.


class Blas(Protocol):
    """The vendor's library, on row-major arrays. No size is 0, or above 2**31 - 1."""

    def add(self, a: int, b: int, c: int, count: int, stream: int) -> None: ...

    def dot(self, a: int, b: int, c: int, count: int, stream: int) -> None: ...

    def matmul(self, a: int, b: int, c: int, m: int, n: int, k: int, stream: int) -> None: ...

    def half_matmul(
        self, dtype: "DType", a: int, b: int, c: int, m: int, n: int, k: int, stream: int
    ) -> None:
        """All its sums are float32. The others are float32 throughout."""


class Copier(Protocol):
    def upload(self, address: int, host: int, size_bytes: int, stream: int) -> None:
        """From pageable memory, which may be reused on return."""

    def download(self, host: int, address: int, size_bytes: int, stream: int) -> None:
        """It may return before the copy is done."""

    def zero(self, address: int, size_bytes: int, stream: int) -> None: ...


class Device(Copier, Protocol):
    facts: DeviceFacts

    def versions(self) -> dict[str, Callable[[], str]]:
        """How to find the version of each library that it uses, for a bug report."""

    def __enter__(self) -> None:
        """Make the device current in this thread. It nests."""

    def __exit__(self, *error: object) -> None:
        """Put back whatever was current."""

    def enter_background(self) -> None:
        """Say that this thread's calls have no part in any graph that another is capturing."""

    def check_sharing(self) -> None:
        """Raise if other libraries' arrays are out of reach. The device need not be entered."""

    def allocate(self, size_bytes: int, stream: int) -> int: ...

    def free(self, address: int, stream: int) -> None:
        """Once the stream has come this far."""

    def allocate_pinned(self, size_bytes: int) -> int:
        """Host memory that a copy can fill in the background. It is never freed."""

    def new_stream(self) -> int:
        """One that neither waits for the default stream nor holds it up."""

    def is_capturing(self, stream: int) -> bool: ...

    def synchronize(self, stream: int | None = None) -> None:
        """Wait for one stream, or for all."""

    def new_event(self, *, timed: bool) -> Event: ...

    def record(self, event: Event, stream: int) -> None: ...

    def wait(self, stream: int, event: Event) -> None:
        """Hold the stream, and not the host, until the event as it was last recorded."""

    def has_happened(self, event: Event) -> bool: ...

    def elapsed_ns(self, start: Event, end: Event) -> int: ...

    def compiler(self) -> str:
        """Its name and version. Raise unless it knows this chip. The device need not be entered."""

    def load(self, launch: "Launch") -> Kernel:
        """Compile and load the launch's variant."""

    def footprint(self, kernel: Kernel, launch: "Launch") -> Footprint: ...

    def launch(
        self, kernel: Kernel, launch: "Launch", arguments: Sequence[int], stream: int
    ) -> None:
        """Those arguments that `launch.tensor_maps` names come as addresses, and go as maps."""

    def blas(self) -> Blas: ...

    def block_limits(self) -> tuple[int, int]:
        """The most threads, and bytes of shared memory, that any kernel's block may have."""

    def load_source(self, source: str, path: str, entry: str) -> Kernel:
        """Compile plain HIP-style source, which is no template, and load one of its kernels."""

    def launch_grid(
        self, kernel: Kernel, entry: str, geometry: Geometry, arguments: Sequence[int], stream: int
    ) -> None:
        """Each argument is its bits, as a signed integer."""
