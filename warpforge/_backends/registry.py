"""`warpforge.backend`."""

from collections.abc import Callable

from warpforge._backends.cpu import CpuBackend
from warpforge._backends.interface import Backend
from warpforge._errors import WarpForgeError

# Best first.
_BACKENDS: dict[str, Callable[[int], Backend]] = {"cpu": CpuBackend}


def backend(name: str = "auto", device: int = 0) -> Backend:
    """The backend called `name`, on its device number `device`. `auto` is the best one present."""
    if name == "auto":
        name = next(iter(_BACKENDS))
    if name not in _BACKENDS:
        raise WarpForgeError(f"no backend {name!r}: there are auto, {', '.join(_BACKENDS)}")
    return _BACKENDS[name](device)
