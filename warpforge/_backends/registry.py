"""`warpforge.backend`."""

import functools
import operator
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal, overload

from warpforge import _diagnostics, _machine
from warpforge._backends.amd import runtime as amd_runtime
from warpforge._backends.amd.driver import AmdDevice
from warpforge._backends.choices import Salt, Tier
from warpforge._backends.cpu import CpuBackend
from warpforge._backends.device import AbsentError, Device
from warpforge._backends.gpu import GpuBackend
from warpforge._backends.interface import Backend, checked_mode
from warpforge._backends.launcher import Launcher
from warpforge._backends.nvidia.driver import NvidiaDevice
from warpforge._errors import WarpForgeError, warn

if TYPE_CHECKING:
    from warpforge._backends.vortex.backend import VortexBackend

# Best first. The CPU comes after all of them.
_GPUS: dict[str, Callable[[int], Device]] = {"nvidia": NvidiaDevice, "amd": AmdDevice}
NAMES = (*_GPUS, "vortex", "cpu")
_opening = threading.Lock()


@functools.cache
def _launcher(name: str, device: int) -> Launcher:
    """All backends on a device share its kernels, memory and buffers."""
    return Launcher(_GPUS[name](device))


def _best(device: int, tier: Tier, salt: Salt) -> Backend:
    for name in sorted(_GPUS, key=lambda name: name != _machine.recorded_vendor()):
        if name == "amd" and not amd_runtime.may_be_present():
            continue
        try:
            found = backend(name, device, tier=tier, salt=salt)
            _launcher(name, device).device.compiler()
            return found
        except AbsentError:
            continue
        except WarpForgeError as error:
            if device != 0:  # The CPU has no such device either.
                raise
            warn(f"not using the {name} backend: {error}")
    return backend("cpu", device, tier=tier, salt=salt)


@overload
def backend(
    name: Literal["vortex"], device: int = ..., *, tier: Tier = ..., salt: Salt = ...
) -> "VortexBackend": ...
@overload
def backend(
    name: str = ..., device: int = ..., *, tier: Tier = ..., salt: Salt = ...
) -> Backend: ...
def backend(
    name: str = "auto",
    device: int = 0,
    *,
    tier: Tier = Tier.OPTIMIZED_OBSERVABLE,
    salt: Salt = Salt.NONE,
) -> Backend:
    """The backend called `name`, on its device number `device`.

    `auto` is the best one present, and the result's `name` says which that is. It is never
    `vortex`, which is usually a simulator.
    """
    mode = checked_mode(tier, salt)
    try:
        device = operator.index(device)
    except TypeError:
        raise WarpForgeError(f"device is {device!r}: it must be a number, such as 0") from None
    if name == "auto":
        chosen = _best(device, *mode)
        _diagnostics.debug("chose a backend", backend=chosen.name, device=chosen.device_name)
        return chosen
    if name == "cpu":
        return CpuBackend(device, mode)
    if name == "vortex":
        from warpforge._backends.vortex.backend import VortexBackend

        return VortexBackend(device, mode)
    if name not in NAMES:
        raise WarpForgeError(f"no backend {name!r}: there are auto, {', '.join(sorted(NAMES))}")
    with _opening:
        return GpuBackend(_launcher(name, device), mode)


def survey() -> Iterator[tuple[str, Backend | WarpForgeError]]:
    """Each backend on its first device, or why there is none. Vortex has a check of its own."""
    for name in (*_GPUS, "cpu"):
        found: Backend | WarpForgeError
        try:
            found = backend(name)
        except WarpForgeError as error:
            found = error
        yield name, found
