"""`warpforge selftest`."""

import collections
import contextlib
import enum
import os
import platform
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from warpforge._cli.terminal import console, plain
from warpforge._errors import WarpForgeError

if TYPE_CHECKING:
    from warpforge._backends.choices import Tier
    from warpforge._backends.selftest import Size
    from warpforge._cli.selftest_process import Line

_FAILURES_SHOWN = 8  # So that each pattern of divergence can be named.
_STYLES = {"ok": "green", "skip": "yellow", "FAIL": "red", "": ""}


class BackendName(enum.StrEnum):
    nvidia = "nvidia"
    amd = "amd"
    vortex = "vortex"
    cpu = "cpu"


class TierName(enum.StrEnum):
    production = "production"
    optimized_observable = "optimized_observable"
    correctness = "correctness"


def _setting() -> str:
    import numpy

    import warpforge

    system = f"{platform.system()} {platform.release()}, {platform.machine()}"
    with contextlib.suppress(OSError):
        system = f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {system}"
    versions = f"Python {platform.python_version()}, NumPy {numpy.__version__}"
    return f"WarpForge {warpforge.__version__}, {versions}, {system}"


def _cpu_lines(size: "Size") -> Iterator["Line"]:
    from warpforge._backends.registry import backend
    from warpforge._backends.selftest import examine
    from warpforge._cli.selftest_process import tally

    cpu = backend("cpu")
    for _, cases, failures in examine(cpu, size):
        subject = f"cpu ({cpu.device_name}), the reference, against float64"
        yield tally(subject, cases, failures)


def _lines(
    name: str,
    device: int,
    size: "Size",
    tiers: list["Tier"],
    *,
    only_suite: bool,
    required: bool,
    verbose: bool,
) -> Iterator["Line"]:
    from warpforge._cli.selftest_conformance import Conformance
    from warpforge._cli.selftest_parts import GpuParts
    from warpforge._cli.selftest_vortex import VortexParts

    if name == "cpu":
        yield from () if only_suite else _cpu_lines(size)
        required &= only_suite  # The `cpu` backend itself needs no compiler.
    else:
        kind = VortexParts if name == "vortex" else GpuParts
        parts = kind(name, device, size, verbose=verbose)
        yield from parts.describe(required=required)
        if not parts.usable:
            return
        yield from () if only_suite else parts.checks(tiers)
    if not tiers:
        yield from Conformance(name, device, size, verbose=verbose).lines(required=required)


def _without_home(text: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return re.sub(rf"(?<![\w/]){re.escape(home)}(?=/)", "~", text) if home else text


def selftest(
    quick: Annotated[bool, typer.Option("--quick", help="Leave out the large shapes.")] = False,
    tiny: Annotated[
        bool, typer.Option("--tiny", help="Only a few tiny shapes, and no times: for an emulator.")
    ] = False,
    backends: Annotated[
        list[BackendName] | None,
        typer.Option("--backend", help="Only this one, which must be present. Can be repeated."),
    ] = None,
    tiers: Annotated[
        list[TierName] | None,
        typer.Option("--tier", help="Only this one, and no conformance suite. Can be repeated."),
    ] = None,
    conformance: Annotated[
        bool, typer.Option("--conformance", help="Only the suite of HIP-style kernels.")
    ] = False,
    device: Annotated[int, typer.Option(metavar="N", help="Which GPU.")] = 0,
    verbose: Annotated[
        bool,
        typer.Option("--verbose", help="Pass on what a GPU's libraries say on standard error."),
    ] = False,
) -> None:
    """Check every backend, tier and salt level against the CPU, and that each GPU is recorded.

    One conformance suite of HIP-style kernels runs on each GPU, on Vortex and on the CPU.
    What it prints is fit for a bug report.
    Exits with 1 if a result is wrong, or if a GPU is present and cannot be used.
    """
    from warpforge._backends.choices import Tier
    from warpforge._backends.selftest import Size

    if quick and tiny:
        raise WarpForgeError("--quick and --tiny are two sizes: give one")
    if conformance and tiers:
        raise WarpForgeError("--conformance runs a suite that is in no tier: leave out --tier")
    size = Size.TINY if tiny else Size.QUICK if quick else Size.FULL
    chosen = [Tier(name.value) for name in TierName if name in (tiers or ())]
    out, marks = console(), collections.Counter[str]()

    def show(mark: str, text: str) -> None:
        out.print(plain(f"{mark:4}", _STYLES[mark]), plain(_without_home(text)), soft_wrap=True)

    show("", _setting())
    for name in dict.fromkeys(backends or BackendName):
        how = {"only_suite": conformance, "required": bool(backends), "verbose": verbose}
        for mark, text, details in _lines(name.value, device, size, chosen, **how):
            marks[mark] += 1
            show(mark, text)
            for detail in details[:_FAILURES_SHOWN]:
                show("", detail)
    totals = f"{marks['ok']} passed, {marks['FAIL']} failed, {marks['skip']} skipped"
    show("", f"{totals}, at the {size} size")
    if marks["FAIL"]:
        raise typer.Exit(1)
