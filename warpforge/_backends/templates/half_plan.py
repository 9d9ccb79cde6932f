"""Which build serves a matmul in half precision, and on what grid."""

from dataclasses import dataclass

from warpforge._backends.choices import Salt
from warpforge._backends.dtypes import BFLOAT16, HALVES, DType
from warpforge._backends.templates.plan import (
    NAIVE_THREADS,
    Chip,
    Launch,
    TensorMap,
    Variant,
    ceil,
    check_grid,
    check_sides,
)

_ROW_STEP = 8  # Elements in 16 bytes.
_HOPPER_TARGETS = ("sm_90", "sm_90a")
_LONGEST_FOR_TMA = 1 << 30  # Its coordinates are ints, and a tile may reach past the edge.
# As in optimized/matmul_hopper.cu.
_SLICE, _WARP_ROWS, _ROW_BYTES, _WARPGROUP, _BOOKKEEPING_BYTES = 64, 16, 128, 128, 24
# As in optimized/matmul_half.cu.
_TILE, _THREADS, _STAGE_BYTES = 128, 256, 2 * (128 * 40 + 32 * 136)


def _variant(template: str, naive: bool, dtype: DType, salt: Salt, **defines: int) -> Variant:
    return Variant(template, naive, salt, (("BFLOAT", int(dtype is BFLOAT16)), *defines.items()))


@dataclass(frozen=True)
class HopperTiling:
    """The parameters of optimized/matmul_hopper.cu, which explains them."""

    block_m: int
    block_n: int
    stages: int
    cluster: int
    band: int
    outboxes: int = 2
    defer: int = 1
    late_marks: int = 1
    watchdog: int = 0
    zigzag: int = 0

    def _tiles(self, m: int, n: int) -> int:
        """Of a cluster's size."""
        return ceil(m, self.block_m * self.cluster) * ceil(n, self.block_n)

    def waves(self, m: int, n: int, chip: Chip) -> int:
        return ceil(self._tiles(m, n), max(chip.compute_units // self.cluster, 1))

    def launch(self, m: int, n: int, k: int, dtype: DType, salt: Salt, chip: Chip) -> Launch:
        """It takes the fewest blocks that need no more waves, so that each wave is of one shape."""
        defines = {name.upper(): value for name, value in vars(self).items()}
        clusters = ceil(self._tiles(m, n), max(self.waves(m, n, chip), 1))
        rows = self.stages * (self.block_m + self.block_n) + self.outboxes * self.block_m
        return Launch(
            _variant("matmul_hopper", False, dtype, salt, **defines),
            blocks=clusters * self.cluster,
            threads=self.block_m // _WARP_ROWS * 32 + _WARPGROUP,
            shared_bytes=rows * _ROW_BYTES + self.stages * _BOOKKEEPING_BYTES,
            tensor_maps=(
                TensorMap(0, m, k, self.block_m),
                TensorMap(1, k, n, _SLICE),
                TensorMap(3, m, n, _WARP_ROWS),
            ),
        )


LARGE = HopperTiling(128, 256, stages=4, cluster=2, band=8, zigzag=1)
SMALL = HopperTiling(64, 128, stages=8, cluster=1, band=16)
# How fast a small tile makes elements, beside a large one, where both fill an H100 several times.
_SMALL_RATE = 0.6


def _hopper(m: int, n: int, k: int, dtype: DType, salt: Salt, chip: Chip) -> Launch:
    def duration(tiling: HopperTiling) -> float:
        elements = tiling.waves(m, n, chip) * tiling.block_m * tiling.block_n
        return elements / (_SMALL_RATE if tiling is SMALL else 1)

    return min(LARGE, SMALL, key=duration).launch(m, n, k, dtype, salt, chip)


def _portable(m: int, n: int, aligned: bool, dtype: DType, salt: Salt, chip: Chip) -> Launch:
    number = chip.target.removeprefix("sm_").rstrip("af")
    mma = number.isdecimal() and int(number) >= 80
    # Such chips also have asynchronous copies, and 16-byte ones need no registers.
    stages, blocks = (3, 2) if mma and aligned else (2, 1)
    defines = {"MMA": int(mma), "WIDTH": _ROW_STEP if aligned else 1, "STAGES": stages}
    variant = _variant(
        "matmul_half", False, dtype, salt, **defines, BLOCKS=blocks, WF_WARP=chip.warp
    )
    return Launch(variant, ceil(m, _TILE) * ceil(n, _TILE), _THREADS, stages * _STAGE_BYTES)


def _naive(m: int, n: int, dtype: DType, salt: Salt, chip: Chip) -> Launch:
    variant = _variant("matmul_half", True, dtype, salt, THREADS=NAIVE_THREADS, WF_WARP=chip.warp)
    return Launch(variant, ceil(m * n, NAIVE_THREADS), NAIVE_THREADS, 0)


def plan(
    shape: tuple[int, ...], dtype: DType, *, naive: bool, salt: Salt, aligned: bool, chip: Chip
) -> Launch:
    """`shape` is (m, n, k). `aligned`: all pointers are on 16 bytes."""
    check_sides(shape)
    m, n, k = shape
    rows_aligned = aligned and n % _ROW_STEP == 0 and k % _ROW_STEP == 0
    # A tensor map cannot describe an empty matrix, so with no terms the narrow build runs.
    rows_aligned &= k > 0
    if naive:
        launch = _naive(m, n, dtype, salt, chip)
    elif rows_aligned and chip.target in _HOPPER_TARGETS and max(shape) <= _LONGEST_FOR_TMA:
        launch = _hopper(m, n, k, dtype, salt, chip)
    else:
        launch = _portable(m, n, rows_aligned, dtype, salt, chip)
    check_grid("matmul", shape, launch)
    return launch


def variants(salt: Salt, warp: int = 32, target: str = "sm_90") -> list[Variant]:
    """Every build that `plan` picks for sides of up to 2**30."""
    chip, builds = Chip(target, 2, warp), []
    for dtype in HALVES:
        for side, naive in ((4096, False), (8, False), (1, False), (1, True)):
            launch = plan((side,) * 3, dtype, naive=naive, salt=salt, aligned=True, chip=chip)
            builds.append(launch.variant)
    return list(dict.fromkeys(builds))
