"""Which build of a template serves a shape, and on what grid. It is the same for every vendor."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from warpforge._backends.choices import Salt
from warpforge._backends.templates import amd_chips, salt_buffer
from warpforge._errors import WarpForgeError
from warpforge._resources import resource

OPERATIONS = ("add", "relu", "dot", "matmul", "partial_sums")
SALT_LEVELS = {Salt.NONE: 0, Salt.TIMING: 1, Salt.TRACE: 2}

_INT_MAX = 2**31 - 1
NAIVE_THREADS = 256
_NARROWEST_WARP = 32
_PACK_WIDTH = 4  # Floats in the widest access.
# Threads in a block, and the packs that each loads at once.
_STREAMS = {"add": (1024, 2), "relu": (1024, 2), "dot": (1024, 1)}
_DOT_BLOCKS_PER_UNIT = 2
_HOPPER, _HOPPER_PHASES = "matmul_hopper", ("setup", "data_wait", "tensor_wait", "epilogue")


@dataclass(frozen=True)
class Chip:
    target: str
    compute_units: int
    warp: int = 32


@dataclass(frozen=True)
class Variant:
    """One build of a template."""

    operation: str  # The template's name.
    naive: bool
    salt: Salt
    defines: tuple[tuple[str, int], ...]

    @property
    def entry(self) -> str:
        has_a_twin = self.naive and self.operation != "partial_sums"
        return f"wf_{self.operation}{'_naive' if has_a_twin else ''}"

    @property
    def path(self) -> str:
        return resource("kernels", "naive" if self.naive else "optimized", f"{self.operation}.cu")

    @property
    def source(self) -> str:
        """The text whose lines the sites of TRACE salt name."""
        return Path(self.path).read_text(encoding="utf-8")

    @property
    def macros(self) -> dict[str, int]:
        """All that a compiler must be told: `defines`, and the level of salt."""
        return dict(self.defines, WF_SALT=SALT_LEVELS[self.salt])

    @property
    def phases(self) -> tuple[str, ...]:
        """In the order of a block's `cycles`."""
        return _HOPPER_PHASES if self.operation == _HOPPER else salt_buffer.PHASES

    def target_on(self, target: str) -> str:
        """What to compile it for, on such a chip."""
        return "sm_90a" if self.operation == _HOPPER else target


class TensorMap(NamedTuple):
    """An argument that is the address of a half-precision matrix, which the kernel takes as a map.

    The copy engine moves boxes of `box_rows` and 64 columns, swizzled as kernels/hopper.h says.
    """

    argument: int
    rows: int
    columns: int
    box_rows: int


@dataclass(frozen=True)
class Launch:
    """Grid and block have one dimension. With an empty output, `blocks` is 0: launch nothing."""

    variant: Variant
    blocks: int
    threads: int
    shared_bytes: int
    tensor_maps: tuple[TensorMap, ...] = ()


@dataclass(frozen=True)
class _Tiling:
    """The parameters of optimized/matmul.cu, which explains them."""

    block_m: int
    block_n: int
    thread_m: int
    thread_n: int
    blocks: int
    stages: int
    copy_at: int
    width: int
    block_k: int = 8

    def tiles(self, m: int, n: int) -> int:
        return ceil(m, self.block_m) * ceil(n, self.block_n)

    @property
    def threads(self) -> int:
        return self.block_m * self.block_n // (self.thread_m * self.thread_n)

    @property
    def shared_bytes(self) -> int:
        return 4 * self.stages * self.block_k * (self.block_m + 4 + self.block_n)

    def variant(self, salt: Salt, warp: int) -> Variant:
        defines = {name.upper(): value for name, value in vars(self).items()}
        return _variant("matmul", False, salt, warp, **defines)


class _Tilings(NamedTuple):
    large: _Tiling
    small: _Tiling
    unaligned: _Tiling


_NVIDIA = _Tilings(
    _Tiling(128, 256, 16, 8, blocks=1, stages=3, copy_at=0, width=4),
    _Tiling(64, 128, 8, 8, blocks=1, stages=3, copy_at=0, width=4),
    _Tiling(64, 128, 8, 8, blocks=3, stages=4, copy_at=0, width=1),
)
# Left to each thread of a matmul on AMD. With TIMING it needs up to 171, and would spill at 168.
_AMD_REGISTERS = 192
# How fast a busy compute unit makes elements with small tiles, beside large ones, as on an H100.
_SMALL_RATE = 0.7


def ceil(count: int, each: int) -> int:
    return -(-count // each)


@functools.cache
def _tilings(target: str) -> _Tilings:
    """On AMD, copies and TRACE's counts need registers too, and a lane can name only 256."""
    if not target.startswith("gfx"):
        return _NVIDIA
    family = amd_chips.family_of(target)

    def tiling(block_m: int, thread_m: int, width: int) -> _Tiling:
        one = _Tiling(block_m, 128, thread_m, 8, blocks=1, stages=2, copy_at=0, width=width)
        by_registers = family.register_bytes // (4 * _AMD_REGISTERS * one.threads)
        return replace(one, blocks=min(by_registers, family.lds_bytes // one.shared_bytes))

    return _Tilings(tiling(128, 8, width=4), tiling(64, 4, width=4), tiling(64, 4, width=1))


def _variant(operation: str, naive: bool, salt: Salt, warp: int, **defines: int) -> Variant:
    return Variant(operation, naive, salt, (*defines.items(), ("WF_WARP", warp)))


def _naive(operation: str, salt: Salt, warp: int) -> Variant:
    threads = 1 if operation in ("dot", "partial_sums") else NAIVE_THREADS
    return _variant(operation, True, salt, warp, THREADS=threads)


def _streaming(operation: str, width: int, salt: Salt, warp: int) -> Variant:
    threads, packs = _STREAMS[operation]
    return _variant(operation, False, salt, warp, THREADS=threads, PACKS=packs, WIDTH=width)


def _plan_naive(operation: str, shape: tuple[int, ...], salt: Salt, chip: Chip) -> Launch:
    variant = _naive(operation, salt, chip.warp)
    threads = variant.macros["THREADS"]
    if operation == "dot":
        return Launch(variant, 1, threads, 0)
    if operation == "partial_sums":
        return Launch(variant, min(shape[0], 1), threads, 0)
    outputs = shape[0] * shape[1] if operation == "matmul" else shape[0]
    return Launch(variant, ceil(outputs, threads), threads, 0)


def _plan_streaming(operation: str, count: int, salt: Salt, aligned: bool, chip: Chip) -> Launch:
    threads, packs = _STREAMS[operation]
    width = _PACK_WIDTH if aligned else 1
    variant = _streaming(operation, width, salt, chip.warp)
    blocks = ceil(count, threads * packs * width)
    if operation != "dot":
        return Launch(variant, blocks, threads, 0)
    # So few that the plan for their partial sums is one block.
    most = min(_DOT_BLOCKS_PER_UNIT * chip.compute_units, threads * packs)
    return Launch(variant, max(1, min(blocks, most)), threads, 4 * threads // _NARROWEST_WARP)


def _plan_matmul(m: int, n: int, k: int, salt: Salt, aligned: bool, chip: Chip) -> Launch:
    large, small, unaligned = _tilings(chip.target)

    def duration(tiling: _Tiling) -> float:
        """A partial wave takes as long as a full one, and so does a partial tile."""
        waves = ceil(tiling.tiles(m, n), chip.compute_units)
        return waves * tiling.block_m * tiling.block_n / (_SMALL_RATE if tiling is small else 1)

    rows_aligned = aligned and n % _PACK_WIDTH == 0 and k % _PACK_WIDTH == 0
    best = min(large, small, key=duration) if rows_aligned else unaligned
    return Launch(best.variant(salt, chip.warp), best.tiles(m, n), best.threads, best.shared_bytes)


def check_sides(shape: tuple[int, ...]) -> None:
    if max(shape) > _INT_MAX:
        raise WarpForgeError(f"matmul of (m, n, k) = {shape} has a side over {_INT_MAX}: split it")


def check_grid(operation: str, shape: tuple[int, ...], launch: Launch) -> None:
    if launch.blocks > _INT_MAX:
        raise WarpForgeError(f"{operation} of {shape} needs more blocks than a grid has: split it")


def plan(
    operation: str, shape: tuple[int, ...], *, naive: bool, salt: Salt, aligned: bool, chip: Chip
) -> Launch:
    """For float32. `shape` is (count,), or (m, n, k) for matmul.

    `aligned`: all pointers are on 16 bytes. `dot` leaves one sum for each block. If there are
    several, plan it again for (blocks,).
    """
    if operation not in OPERATIONS:
        raise WarpForgeError(f"no template is named {operation!r}: use {', '.join(OPERATIONS)}")
    if operation == "matmul":
        check_sides(shape)
    if naive or operation == "partial_sums":
        launch = _plan_naive(operation, shape, salt, chip)
    elif operation == "matmul":
        m, n, k = shape
        launch = _plan_matmul(m, n, k, salt, aligned, chip)
    else:
        launch = _plan_streaming(operation, shape[0], salt, aligned, chip)
    check_grid(operation, shape, launch)
    return launch


def variants(salt: Salt, warp: int = 32, target: str = "sm_90") -> list[Variant]:
    """Every build that `plan` can pick. An operation's first is for large, aligned inputs."""
    return [
        *(_streaming(name, width, salt, warp) for name in _STREAMS for width in (_PACK_WIDTH, 1)),
        *(tiling.variant(salt, warp) for tiling in _tilings(target)),
        *(_naive(name, salt, warp) for name in OPERATIONS),
    ]
