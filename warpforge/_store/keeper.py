"""The process that keeps a ring within its limits, however far behind the projector is.

Every recording has one. One of them leads, and does the work for the whole trace, and the
rest stand by. It outlives its recording for as long as a writer of its host does, and projects too.
"""

import contextlib
import importlib
import os
import threading
import time

from warpforge import _threads
from warpforge._errors import WarpForgeError
from warpforge._journal import liveness, locks
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._sidecar import Sidecar
from warpforge._store.ring_lead import Lead

_STANDBY_S = 0.25
_REVIVAL_S = 5.0
_started: dict[str, tuple[Sidecar, float]] = {}


def start(trace: TraceFolder) -> None:
    """If the trace is a ring. Only a process that records into it may call this."""
    if trace.path not in _started and Upkeep.load(trace).is_ring:
        _started[trace.path] = Sidecar(__name__, trace.path, heard=True), time.monotonic()


def is_started(trace: TraceFolder) -> bool:
    return trace.path in _started


def revive(trace: TraceFolder) -> None:
    """Start another, if this host has none."""
    sidecar, checked = _started.get(trace.path, (None, 0.0))
    if sidecar and time.monotonic() - checked > _REVIVAL_S:
        _started[trace.path] = sidecar, time.monotonic()
        if not locks.is_held(Lead(trace).lock_path):
            _started.pop(trace.path)[0].finish(0)
            start(trace)


def finish(trace: TraceFolder) -> None:
    """Leave the trace within its limits, once its tables are complete."""
    if trace.path in _started:
        _started.pop(trace.path)[0].finish(10)
        with contextlib.suppress(OSError):
            tend_once(trace)


def tend_once(trace: TraceFolder) -> None:
    """Unless a keeper is at work."""
    from warpforge._store.ring import Ring

    lead = Lead(trace)
    try:
        if lead.take():
            Ring(trace, Upkeep.load(trace)).tend(last=True)
    finally:
        lead.give_up()


def _keep(trace: TraceFolder, upkeep: Upkeep, ended: threading.Event) -> None:
    from warpforge._store.ring import Ring

    lead, ring, rest_s = Lead(trace), None, 0.0
    try:
        # The folder may be deleted, or be given to another recording.
        while not ended.wait(rest_s) and Upkeep.load(trace) == upkeep:
            rest_s, term = _STANDBY_S, lead.term
            try:
                if lead.take():
                    ring = ring if ring and lead.term == term else Ring(trace, upkeep)
                    rest_s = ring.tend()
            except OSError:
                ring = None  # What it remembers may not have reached the disk.
    finally:
        lead.give_up()


def _has_local_writer(trace: TraceFolder) -> bool:
    return any(map(trace.is_alive, liveness.home_slots(trace)))


def _outlive(trace: TraceFolder) -> None:
    """One keeper on each host does."""
    from warpforge._store.projector import project

    if locks.acquire(f"{Lead(trace).lock_path}-outliving", wait_s=1) is None:
        return

    def have_ended(wait_s: float) -> bool:
        time.sleep(wait_s)
        return not _has_local_writer(trace)

    project(trace, have_ended)


def _close(*descriptors: int) -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in descriptors:
        os.dup2(nowhere, descriptor)


def main(path: str) -> None:
    trace, ended = TraceFolder(path), threading.Event()
    upkeep = Upkeep.load(trace)
    keeping = _threads.Thread(name="ring", target=_keep, args=(trace, upkeep, ended), daemon=True)
    keeping.start()
    importlib.import_module("warpforge._store.remnants")  # Now, and not when the ring is full.
    was_asked = bool(os.read(0, 1))
    with contextlib.suppress(OSError, WarpForgeError):
        stays = not was_asked or _has_local_writer(trace)
        if stays:
            _close(1, *[2] * was_asked)  # Whoever reads what the recording printed must not wait.
            _outlive(trace)
        ended.set()
        keeping.join(30)
        if stays and Upkeep.load(trace) == upkeep:
            tend_once(trace)
    os._exit(0)
