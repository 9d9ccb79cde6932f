"""A linked kernel: what is uploaded, and how its arguments are laid out."""

import enum
from dataclasses import dataclass, field

Triple = tuple[int, int, int]


class Kind(enum.Enum):
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()
    BOOL = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()
    POINTER = enum.auto()
    ARRAY = enum.auto()
    STRUCT = enum.auto()
    UNION = enum.auto()
    BITS = enum.auto()  # A bit-field, which has no bytes of its own.
    OPAQUE = enum.auto()  # Its size is known, but it can be given only as bytes.


@dataclass(frozen=True)
class Type:
    name: str  # As the source spells it.
    kind: Kind
    size: int
    alignment: int
    members: tuple["Argument", ...] = ()
    element: "Type | None" = None
    length: int = 0


@dataclass(frozen=True)
class Argument:
    """A kernel's argument, or a member of one. Offset, size and alignment are in bytes."""

    name: str
    offset: int
    size: int
    alignment: int
    pointer: bool
    type: Type = field(repr=False, compare=False)


@dataclass(frozen=True)
class Layout:
    struct: str
    size_bytes: int
    arguments: tuple[Argument, ...]  # The user's.
    leading: tuple[Argument, ...]  # Those of grid_dim, block_dim and shared_mem that it has.


@dataclass(frozen=True)
class Program:
    name: str
    xlen: int
    image: bytes = field(repr=False)  # For vx_upload_kernel_bytes: two addresses, then flat bytes.
    layout: Layout
    static_shared_bytes: int | None  # Known only if WarpForge built it.
    extensions: str = ""  # The one-letter ones that it needs, such as "imf".
    writable: tuple[tuple[int, int], ...] = ()  # Address and size of each section of variables.
    local_bytes: int | None = None  # Of a core's local memory, if WarpForge built it for that.
    has_start_up: bool = True  # False if its entry is kernel_body itself.
