"""`warpforge kernel`."""

import contextlib
import enum
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from warpforge._backends.choices import Salt, Tier
from warpforge._cli import kernel_args, kernel_build
from warpforge._cli.terminal import printable
from warpforge._errors import WarpForgeError

if TYPE_CHECKING:
    from warpforge._backends.templates.amdgcn import Usage
    from warpforge._backends.templates.plan import Launch

app = typer.Typer(
    help="Look at kernels and build them, with no GPU.",
    rich_markup_mode=None,
)

_LARGE_SIDE = 1 << 14


class _Source(NamedTuple):
    path: str
    text: str
    macros: dict[str, int]
    launch: "Launch | None" = None  # Known only of a template.
    target: str | None = None  # If it needs another than the chip's.

    @property
    def options(self) -> list[str]:
        return [] if self.launch else [f"-I{os.path.dirname(os.path.abspath(self.path))}"]


class _Type(enum.StrEnum):
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"


def _template(
    operation: str, naive: bool, salt: Salt, target: str, warp: int, dtype: _Type
) -> _Source:
    from warpforge._backends import dtypes
    from warpforge._backends.templates import half_plan
    from warpforge._backends.templates.plan import Chip, plan

    shape = (_LARGE_SIDE,) * (3 if operation == "matmul" else 1)
    chip = Chip(target, compute_units=1, warp=warp)
    if dtype is _Type.FLOAT32:
        launch = plan(operation, shape, naive=naive, salt=salt, aligned=True, chip=chip)
    else:
        half = dtypes.named(dtype)
        launch = half_plan.plan(shape, half, naive=naive, salt=salt, aligned=True, chip=chip)
    return _Source(launch.variant.path, launch.variant.source, launch.variant.macros, launch)


def _file(path: str, salt: Salt, target: str, warp: int) -> _Source:
    from warpforge._backends.templates import half_plan, plan

    text = Path(path).read_text(encoding="utf-8", errors="replace")
    if "\0" in text:
        raise WarpForgeError(f"{path} is not text: give a CUDA C++ or HIP source file")
    # A template's own file compiles only with its parameters.
    for variant in plan.variants(salt):
        if os.path.samefile(variant.path, path):
            return _template(variant.operation, variant.naive, salt, target, warp, _Type.FLOAT32)
    for variant in half_plan.variants(salt, warp, target):
        if os.path.samefile(variant.path, path):
            return _Source(path, text, variant.macros, None, variant.target_on(target))
    return _Source(path, text, {"WF_SALT": plan.SALT_LEVELS[salt], "WF_WARP": warp})


def _source(
    operation: str, tier: Tier, salt: Salt, target: str, warp: int, dtype: _Type
) -> _Source:
    from warpforge._backends.templates.plan import OPERATIONS

    if operation in OPERATIONS:
        return _template(operation, tier is Tier.CORRECTNESS, salt, target, warp, dtype)
    if os.path.isfile(operation):
        return _file(operation, salt, target, warp)
    raise WarpForgeError(
        f"{operation!r} is neither a file nor an operation: use one of {', '.join(OPERATIONS)}"
    )


def _check_tier(operation: str, tier: Tier, salt: Salt, is_amd: bool) -> None:
    from warpforge._backends.templates.plan import OPERATIONS

    if tier is not Tier.PRODUCTION or operation not in OPERATIONS:
        return
    if salt is not Salt.NONE:
        raise WarpForgeError("the production tier has no salt: use --tier optimized_observable")
    if operation in ("add", "dot", "matmul"):
        library = "rocBLAS, which ships compiled" if is_amd else "cuBLAS, whose code is closed"
        raise WarpForgeError(
            f"the production tier runs {operation} in {library}: use --tier optimized_observable"
        )


def _ptx(
    operation: str, tier: Tier, salt: Salt, target: str, wave: int | None, dtype: _Type
) -> str:
    from warpforge._backends.templates import nvrtc

    if wave not in (None, 32):
        raise WarpForgeError(f"{target} has no warps of {wave} lanes: leave out --wave")
    source = _source(operation, tier, salt, target, 32, dtype)
    if source.launch:
        return nvrtc.ptx(source.launch.variant, source.launch.variant.target_on(target))
    target = source.target or target
    return nvrtc.compile_source(
        source.text, source.path, source.macros, target, assemble=False, options=source.options
    ).ptx


def _figures(usage: "Usage", launch: "Launch | None", target: str) -> dict[str, object]:
    from warpforge._backends.templates import amd_chips

    family = amd_chips.family_of(target)
    figures: dict[str, object] = {"VGPRs": usage.vgprs}
    if family.unit == "CU":
        figures["AGPRs"] = usage.agprs
    figures |= {
        "SGPRs": usage.sgprs,
        "Spilled registers": usage.spills,
        "Scratch, bytes a lane": usage.scratch_bytes,
        "LDS, bytes a block": usage.lds_bytes + (launch.shared_bytes if launch else 0),
        "Occupancy, waves a SIMD": usage.most_waves,
    }
    if launch and (blocks := usage.blocks(target, launch.threads, launch.shared_bytes)):
        waves = blocks * -(-launch.threads // usage.wave)
        figures["Occupancy, waves a SIMD"] = f"{waves / amd_chips.SIMDS:g}"
        figures[f"Occupancy, blocks a {family.unit}"] = blocks
    return figures


def _table(title: str, columns: dict[Salt, dict[str, object]]) -> Iterator[str]:
    yield title
    yield f"  {'Salt':<26}" + "".join(f"{salt.value:>8}" for salt in columns)
    for label in next(iter(columns.values())):
        cells = (column.get(label) for column in columns.values())
        yield f"  {label:<26}" + "".join(f"{'?' if c is None else c:>8}" for c in cells)


def _amdgcn(
    operation: str, tier: Tier, salt: Salt, target: str, wave: int | None, dtype: _Type
) -> str:
    """The listing, and under it comments that compare each kernel with and without salt."""
    from warpforge._backends.templates import amd_chips, amdgcn, hiprtc

    target = target.partition(":")[0]  # rocminfo adds features, which change nothing here.
    wave = amd_chips.checked_wave(target, wave)
    shown = _source(operation, tier, salt, target, wave, dtype)
    launch = shown.launch

    def listing_of(source: _Source) -> str:
        path, text, macros, *_ = source
        return amdgcn.assembly(
            text, path, macros, target, bare=bool(launch), options=source.options
        )

    listings = {salt: listing_of(shown)}
    other = Salt.TIMING if salt is Salt.NONE else Salt.NONE
    if not (launch and tier is Tier.PRODUCTION):
        with contextlib.suppress(WarpForgeError):  # A file may be written for one level only.
            listings[other] = listing_of(_source(operation, tier, other, target, wave, dtype))
    usages = {level: amdgcn.usages(listings[level]) for level in Salt if level in listings}
    notes = [f"{hiprtc.name_and_version()}, {target}, wavefronts of {wave}, salt {salt.value}"]
    if target in amd_chips.RELATIVES:
        notes.append(f"{target} is untested: it takes the code of a close relative")
    for name in usages[salt]:
        columns = {
            level: _figures(kernels[name], launch, target)
            for level, kernels in usages.items()
            if name in kernels
        }
        notes += _table(f"{name}, in blocks of {launch.threads}" if launch else name, columns)
    if not launch:
        notes.append("LDS and occupancy leave out what a launch asks for")
    return listings[salt] + "".join(f"\n; {note}" for note in notes)


@app.command()
def show(
    operation: Annotated[
        str, typer.Argument(metavar="OP", help="add, relu, dot, matmul, or a CUDA C++ or HIP file.")
    ],
    target: Annotated[
        str, typer.Option(metavar="CHIP", help="What to compile for, such as sm_90 or gfx942.")
    ] = "sm_90",
    salt: Annotated[Salt, typer.Option(help="How much it measures of itself.")] = Salt.NONE,
    tier: Annotated[Tier, typer.Option(help="Whose kernel for OP.")] = Tier.OPTIMIZED_OBSERVABLE,
    wave: Annotated[
        int | None,
        typer.Option(metavar="32|64", help="Lanes in a wavefront. RDNA has both, and uses 32."),
    ] = None,
    dtype: Annotated[_Type, typer.Option(help="The type of matmul's operands.")] = _Type.FLOAT32,
) -> None:
    """Print a kernel's PTX or AMDGCN.

    It needs NVRTC or hiprtc, but no GPU. Of an operation, it shows the build for large, aligned
    inputs. AMDGCN ends with the registers, LDS, scratch and occupancy with and without salt.
    """
    is_amd = target.startswith("gfx")
    if dtype is not _Type.FLOAT32 and operation != "matmul":
        raise WarpForgeError(f"only matmul has a build for {dtype}: leave out --dtype")
    _check_tier(operation, tier, salt, is_amd)
    try:
        print((_amdgcn if is_amd else _ptx)(operation, tier, salt, target, wave, dtype))
    except WarpForgeError as error:
        message, _, log = str(error).partition(":\n")
        for line in log.splitlines():  # The compiler's, which one line could not hold.
            print(printable(line.expandtabs()), file=sys.stderr)
        raise WarpForgeError(message) from error


app.command()(kernel_args.args)
app.command()(kernel_build.build)
