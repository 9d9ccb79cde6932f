"""What a program can do for itself on an AMD machine, where only rocprofv3 sees the GPU's work."""

import contextlib
import os
import re
from typing import TYPE_CHECKING

from warpforge._capture.services import Services
from warpforge._errors import WarpForgeError, warn
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._journal.upkeep import Upkeep
from warpforge._journal.writer import Writer

if TYPE_CHECKING:
    from warpforge._capture.hardware.amd.monitor import Monitor

_ALONE = (
    "on AMD, trace() records spans and WarpForge's own kernels, but those of other libraries need "
    "`warpforge run -- CMD`"
)
_NO_OPERATORS = (
    "torch=True ties nothing to operators on AMD: under `warpforge run`, "
    "torch.autograd.profiler.emit_nvtx() gives a range for each; or use torch.profiler, and "
    "`warpforge import` its file"
)
_NO_SALT = (
    "salt= changes no kernel on AMD, as it rewrites NVIDIA's PTX: `warpforge run --salt timing -- "
    "CMD` reads the kernels that are marked with <warpforge/salt.h>"
)
_FROM_OUTSIDE = "on AMD rocprofv3 does that, for a whole program: use `warpforge run {} -- CMD`"
_CLAIM = re.compile(r"device-(PCI-.*|GPU-[0-9a-f]{16}(\.\w)?)")  # As `_machine.amd_uuid` spells.

_said: set[str] = set()


def _lose(writer: Writer | None, reason: str, detail: str) -> None:
    if writer:
        writer.lose(reason, detail)
    if detail not in _said:  # A program may have a block in each step.
        _said.add(detail)
        warn(detail)


def was_used(trace: TraceFolder) -> bool:
    """Whether the amd backend ran, as it can on a machine that is recorded as NVIDIA's."""
    with contextlib.suppress(OSError):
        return any(map(_CLAIM.fullmatch, list_folder(os.path.join(trace.journal, "agreed"))))
    return False


def monitor(writer: Writer | None, wanted: Services, *, by_default: bool) -> "Monitor | None":
    """Not yet started. Its code is loaded only on AMD."""
    from warpforge._capture.hardware.amd.monitor import for_services

    return for_services(writer, wanted, by_default=by_default) if writer else None


def note_lone_trace(writer: Writer | None) -> None:
    if not os.environ.get("WARPFORGE_ROCPROFV3"):
        _lose(writer, "gpu_unobserved", _ALONE)


def note_torch(writer: Writer | None) -> None:
    _lose(writer, "no_attribution", _NO_OPERATORS)


def note_services(writer: Writer | None, wanted: Services) -> None:
    """Of those that need the collector or the GPU's counters. Tracing goes on without them."""
    if wanted.salt:
        _lose(writer, "salt_refused", _NO_SALT)
    if wanted.counters:
        label = wanted.counters if isinstance(wanted.counters, str) else "balanced"
        detail = f"counters= counts nothing, as {_FROM_OUTSIDE.format(f'--counters {label}')}"
    elif wanted.pc_sampling:
        detail = f"pc_sampling= samples nothing, as {_FROM_OUTSIDE.format('--pc-sampling')}"
    elif wanted.device_counters:
        detail = (
            "device_counters= samples nothing on AMD, as rocprofv3 counts kernels and not a whole "
            "device: use `warpforge run --counters balanced -- CMD`, or monitor=True for power"
        )
    else:
        return
    _lose(writer, "counters_unavailable", detail)


def refuse_steering(upkeep: Upkeep) -> None:
    if upkeep.sample or upkeep.starts_paused:
        raise WarpForgeError(
            "a recording on AMD cannot be sampled or start paused, as rocprofv3 cannot let go of "
            "a running program: use `recording.pause()` in the program"
        )
    if upkeep.is_ring:
        raise WarpForgeError(
            "a recording on AMD cannot be bounded in size or age, as rocprofv3 holds its records "
            "until the program exits"
        )
