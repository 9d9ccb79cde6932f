"""`warpforge doctor`."""

from collections.abc import Iterator

from warpforge import _machine
from warpforge._cli.terminal import console, plain
from warpforge._errors import WarpForgeError


def _is_for_another_machine(backend: str) -> bool:
    if _machine.recorded_vendor() == "amd":
        return backend == "nvidia"
    return backend == "amd" and (_machine.has_gpu("nvidia") or not _machine.has_gpu("amd"))


def _backend_checks() -> Iterator[tuple[str, bool, str]]:
    """A vendor's library and our own kernels need different things, so each tier is tried."""
    from warpforge._backends.choices import Salt, Tier
    from warpforge._backends.registry import survey

    for name, found in survey():
        subject = f"Backend {name}"
        if isinstance(found, WarpForgeError):
            if not _is_for_another_machine(name):
                yield subject, False, str(found)
            continue
        faults = []
        for tier in (Tier.OPTIMIZED_OBSERVABLE, Tier.PRODUCTION):
            try:
                with found.instrumentation(Salt.NONE, tier=tier):
                    float(found.dot([1], [1]))
            except WarpForgeError as error:
                faults.append(str(error))
        yield subject, not faults, "; ".join(faults) or found.device_name


def _vortex_checks() -> Iterator[tuple[str, bool, str]]:
    """Only for those who use it. The library and the compiler are mended apart."""
    from warpforge._backends.registry import backend
    from warpforge._backends.vortex import library, toolchain

    if not library.is_wanted():
        return
    try:
        compiler = toolchain.find()
        yield "Vortex compiler", True, f"{compiler.path}, {compiler.version}"
    except WarpForgeError as error:
        compiler = None
        yield "Vortex compiler", False, str(error)
    try:
        gpu = backend("vortex")
        device = gpu.get_device_properties()
        found = f"{device.name}, version {device.version}, from {device.library}"
        if compiler and (product := float(gpu.dot([2], [3]))) != 6:
            yield "Backend vortex", False, f"{found}: a kernel gave {product} for 2 times 3"
        else:
            yield "Backend vortex", True, found
    except WarpForgeError as error:
        yield "Backend vortex", False, str(error)


def doctor() -> None:
    """Say what works on this machine, and how to mend the rest."""
    from rich.table import Table

    from warpforge._capture.checkup import checks
    from warpforge._profilers import drivers

    table = Table(box=None, show_header=False, pad_edge=False)
    for overflow in ("ellipsis", "ellipsis", "fold"):
        table.add_column(no_wrap=overflow != "fold", overflow=overflow)
    rows = [*checks(), *_backend_checks(), *_vortex_checks()]
    said = {finding for _, _, finding in rows}
    rows += (row for row in drivers.checks() if row.finding not in said)
    for subject, works, finding in rows:
        mark = plain("ok", "green") if works else plain("no", "yellow")
        table.add_row(mark, plain(subject, "bold"), plain(finding))
    console().print(table)
