"""Pausing and resuming a live recording from outside, through its control file."""

import os
import re
import sys
import time
from dataclasses import dataclass

from warpforge._errors import WarpForgeError
from warpforge._journal import control, locks
from warpforge._journal.layout import TraceFolder, list_folder

_LOCK, _LOCK_WAIT_S = "control.lock", 10.0
_LOOK_S = 0.05
# The notes of a run under rocprofv3, and the claims of AMD's GPUs.
_ROCPROFV3_NOTES = "rocprofv3-run-"
_AMD_CLAIM = re.compile(r"device-(PCI-.*|GPU-[0-9a-f]{16}(\.\w)?)")


@dataclass(frozen=True)
class Outcome:
    """The lists are of the slots of live writers."""

    has_changed: bool  # False if the trace had been told so already.
    is_overruled: bool  # Another command has asked for the opposite since.
    is_sampled: bool
    done: list[int]
    late: list[int]


def live_slots(trace: TraceFolder) -> list[int]:
    return [slot for slot in trace.slots() if trace.is_alive(slot)]


def is_on_amd(trace: TraceFolder) -> bool:
    """Whether the GPU's work is for rocprofv3 to record, and for no collector of ours."""
    if any(name.startswith(_ROCPROFV3_NOTES) for name in list_folder(trace.journal)):
        return True
    claims = list_folder(os.path.join(trace.journal, "agreed"))
    return any(map(_AMD_CLAIM.fullmatch, claims)) and all(
        control.carried_out(trace, slot) is None for slot in trace.slots()
    )


def _user(uid: int) -> str:
    import pwd

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"


def _require_steerable(trace: TraceFolder, verb: str) -> None:
    trace.check()
    if not live_slots(trace):
        raise WarpForgeError(f"cannot {verb} {trace.given}: its recording has ended")
    # Root is no exception, as the collector would ignore the file that it wrote.
    if sys.platform != "win32" and (owner := os.stat(trace.journal).st_uid) != os.geteuid():
        raise WarpForgeError(
            f"cannot {verb} {trace.given}: only its owner may, so run this as {_user(owner)}"
        )
    if is_on_amd(trace):
        raise WarpForgeError(
            f"cannot {verb} {trace.given}: it is recorded on AMD, and rocprofv3 cannot be steered "
            f"from outside; use `recording.{verb}()` in the program"
        )
    if os.path.islink(trace.journal):
        raise WarpForgeError(f"cannot {verb} {trace.given}: {trace.journal} is a symbolic link")
    if not os.path.lexists(os.path.join(trace.journal, control.FILE)):
        raise WarpForgeError(
            f"cannot {verb} {trace.given}: it has no control file, so an older WarpForge records "
            "it; start the run again with this one"
        )


def _is_trusted(trace: TraceFolder) -> bool:
    found = os.lstat(os.path.join(trace.journal, control.FILE))
    is_private = sys.platform == "win32" or not found.st_mode & 0o022
    return is_private and found.st_uid == os.stat(trace.journal).st_uid


def _order(trace: TraceFolder, verb: str, *, paused: bool) -> tuple[control.Control, bool]:
    """What now holds, and whether it is news."""
    lock = locks.acquire(os.path.join(trace.journal, _LOCK), wait_s=_LOCK_WAIT_S)
    if lock is None:
        raise WarpForgeError(
            f"cannot {verb} {trace.given}: another `warpforge pause` or `resume` has held it for "
            f"{_LOCK_WAIT_S:g} s; end that one, and try again"
        )
    try:
        before = control.read(trace)
        if before and _is_trusted(trace):
            if before.is_paused == paused:
                return before, False
            order = before._replace(serial=before.serial + 1, is_paused=paused)
        else:  # The processes have ignored it, so it says nothing of what they are doing.
            order = _afresh(trace, paused=paused)
        control.write(trace, order)
        return order, True
    finally:
        os.close(lock)


def _afresh(trace: TraceFolder, *, paused: bool) -> control.Control:
    from warpforge._journal.upkeep import Upkeep

    answers = (control.carried_out(trace, slot) or 0 for slot in trace.slots())
    return Upkeep.load(trace).order(max([1, *answers]) + 1, paused=paused)


def steer(trace: TraceFolder, *, paused: bool, wait_s: float) -> Outcome:
    """Give the order, and wait this long at most for every process to have carried it out.

    The order stands for those that are late, and for those that have yet to use a GPU.
    """
    verb = "pause" if paused else "resume"
    _require_steerable(trace, verb)
    try:
        order, has_changed = _order(trace, verb, paused=paused)
    except OSError as error:
        raise WarpForgeError(
            f"cannot {verb} {trace.given}: {trace.journal} cannot be written ({error.strerror})"
        ) from None
    deadline = time.monotonic() + wait_s
    done: list[int] = []
    late = live_slots(trace)
    while True:
        answers = {slot: control.carried_out(trace, slot) for slot in late if trace.is_alive(slot)}
        serials = {slot: serial for slot, serial in answers.items() if serial is not None}
        done += [slot for slot, serial in serials.items() if serial >= order.serial]
        late = [slot for slot, serial in serials.items() if serial < order.serial]
        is_overruled = (control.read(trace) or order).is_paused != paused
        if not late or is_overruled or time.monotonic() >= deadline:
            return Outcome(has_changed, is_overruled, bool(order.period_ns), sorted(done), late)
        time.sleep(_LOOK_S)
