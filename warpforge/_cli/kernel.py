"""`warpforge kernel`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from warpforge._backends.choices import Salt, Tier
from warpforge._errors import WarpForgeError

app = typer.Typer(
    help="Look at kernels, with no GPU: `kernel show OP` prints PTX.", rich_markup_mode=None
)


def _ptx_of_file(path: str, target: str, salt: Salt) -> str:
    from warpforge._backends.templates import nvrtc, plan

    source = Path(path).read_text(encoding="utf-8", errors="replace")
    if "\0" in source:
        raise WarpForgeError(f"{path} is not text: give a CUDA C++ source file")
    macros = {"WF_SALT": plan.SALT_LEVELS[salt]}
    # A template's own file compiles only with its parameters.
    for variant in plan.variants(salt):
        if os.path.samefile(variant.path, path):
            macros = variant.macros
            break
    beside = f"-I{os.path.dirname(os.path.abspath(path))}"
    return nvrtc.compile_source(source, path, macros, target, assemble=False, options=[beside]).ptx


def _ptx_of_operation(operation: str, target: str, salt: Salt, tier: Tier) -> str:
    from warpforge._backends.templates import nvrtc, plan

    if tier is Tier.PRODUCTION and salt is not Salt.NONE:
        raise WarpForgeError("the production tier has no salt: use --tier optimized_observable")
    if tier is Tier.PRODUCTION and operation in ("add", "dot", "matmul"):
        raise WarpForgeError(
            f"the production tier runs {operation} in cuBLAS, whose code is closed: "
            "use --tier optimized_observable"
        )
    wanted = (operation, tier is Tier.CORRECTNESS or operation == "partial_sums")
    variant = next(v for v in plan.variants(salt) if (v.operation, v.naive) == wanted)
    return nvrtc.ptx(variant, target)


@app.command()
def show(
    operation: Annotated[
        str, typer.Argument(metavar="OP", help="add, relu, dot, matmul, or a CUDA C++ file.")
    ],
    target: Annotated[str, typer.Option(metavar="CHIP", help="What to compile for.")] = "sm_90",
    salt: Annotated[Salt, typer.Option(help="How much it measures of itself.")] = Salt.NONE,
    tier: Annotated[Tier, typer.Option(help="Whose kernel for OP.")] = Tier.OPTIMIZED_OBSERVABLE,
) -> None:
    """Print a kernel's PTX.

    It needs NVRTC, but no GPU. Of an operation, it shows the build for large, aligned inputs.
    """
    from warpforge._backends.templates.plan import OPERATIONS

    if target.startswith("gfx"):
        raise WarpForgeError(
            f"AMD targets such as {target} are not supported yet: use an NVIDIA one, such as sm_90"
        )
    if operation in OPERATIONS:
        print(_ptx_of_operation(operation, target, salt, tier))
    elif os.path.isfile(operation):
        print(_ptx_of_file(operation, target, salt))
    else:
        raise WarpForgeError(
            f"{operation!r} is neither a file nor an operation: use one of {', '.join(OPERATIONS)}"
        )
