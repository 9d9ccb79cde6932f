"""A linked kernel: what is uploaded, and how its arguments are laid out."""

from dataclasses import dataclass

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Argument:
    name: str
    offset: int
    size: int
    alignment: int
    pointer: bool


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
    image: bytes  # As vx_upload_kernel_bytes takes it: two addresses, then the flat bytes.
    layout: Layout
    static_shared_bytes: int | None  # Known only if WarpForge built it.
