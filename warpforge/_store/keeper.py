"""The process that keeps a ring within its limits, however far behind the projector is.

Every recording has one. One of them leads, and does the work for the whole trace, and the
rest stand by. It outlives its recording for as long as its program or a writer of its host does,
and then projects too.
"""

import contextlib
import importlib
import os
import sys
import threading
import time
from dataclasses import dataclass

from warpforge import _threads
from warpforge._diagnostics import debug
from warpforge._errors import WarpForgeError
from warpforge._journal import host, liveness, locks, ring_mark
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._journal.ring_mark import Mark
from warpforge._journal.upkeep import Upkeep
from warpforge._sidecar import Sidecar
from warpforge._store.ring import Ring
from warpforge._store.ring_lead import Lead

_STANDBY_S = 0.25
_REVIVAL_S = 5.0


@dataclass
class _Started:
    sidecar: Sidecar
    mark: Mark
    checked_s: float


_started: dict[str, _Started] = {}


def _spawn(trace: TraceFolder, mark: Mark) -> None:
    sidecar = Sidecar(__name__, trace.path, mark.path, str(mark.inode), heard=True)
    _started[trace.path] = _Started(sidecar, mark, time.monotonic())


def start(trace: TraceFolder) -> None:
    """If the trace is a ring. Only a process that records into it may call this."""
    if trace.path not in _started and Upkeep.load(trace).is_ring:
        with contextlib.suppress(OSError):
            _spawn(trace, ring_mark.place(trace.journal))


def _identity(pid: str) -> str | None:
    """Of a running process. Its start time tells it from a later one with the same pid."""
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
        return None if fields[0] == b"Z" else f"{host.boot_id()}-{int(fields[19])}-{pid}"
    return None


def watch_children(trace: TraceFolder) -> None:
    """Stay for a launcher's program too, which may have no writer yet, or be between two."""
    if not is_started(trace):
        return
    with contextlib.suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children") as pids:
        for name in filter(None, map(_identity, pids.read().split())):
            os.makedirs(folder := os.path.join(trace.journal, "programs"), exist_ok=True)
            os.close(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT, 0o666))


def is_started(trace: TraceFolder) -> bool:
    return trace.path in _started


def revive(trace: TraceFolder) -> None:
    """Start another, if this host has none."""
    started = _started.get(trace.path)
    if started and time.monotonic() - started.checked_s > _REVIVAL_S:
        started.checked_s = time.monotonic()
        with contextlib.suppress(OSError):
            if started.mark.holds() and not locks.is_held(Lead(trace).lock_path):
                started.sidecar.finish(0)
                _spawn(trace, started.mark)


def finish(trace: TraceFolder) -> None:
    """Leave the trace within its limits, once its tables are complete."""
    if started := _started.pop(trace.path, None):
        started.sidecar.finish(10)
        with contextlib.suppress(OSError):
            _tend_once(trace, started.mark)


def _tend_once(trace: TraceFolder, mark: Mark) -> None:
    """Unless a keeper is at work."""
    lead = Lead(trace)
    try:
        if mark.holds() and lead.take():
            ring = Ring(trace, Upkeep.load(trace), mark)
            ring.tend(last=True)
            ring.sync()
    finally:
        lead.give_up()


class _Keeping:
    """One thread measures and drops. Another, which may wait for the disk, works on the backlog."""

    def __init__(self, trace: TraceFolder, mark: Mark) -> None:
        self._trace, self._mark, self._ended = trace, mark, threading.Event()
        self._ring: Ring | None = None
        self._has_arrow = False
        self._threads = [
            _threads.Thread(name="ring", target=self._keep, daemon=True),
            _threads.Thread(name="backlog", target=self._relieve, daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def _leave_if_dismissed(self) -> None:
        """At once, as the folder may be another recording's, and this process may be projecting."""
        if not self._mark.holds():
            os._exit(0)

    def _keep(self) -> None:
        lead, rest_s = Lead(self._trace), 0.0
        try:
            while not self._ended.wait(rest_s):
                rest_s, term = _STANDBY_S, lead.term
                try:
                    self._leave_if_dismissed()
                    if not lead.take() or lead.term != term:
                        self._ring = None
                    if lead.term is not None:
                        self._ring = self._ring or self._new_ring()
                    if self._ring:
                        rest_s = self._ring.tend(has_arrow=self._has_arrow)
                except Exception as error:
                    debug("the ring could not be tended", error=error)
                    self._ring = None  # What it remembers may not have reached the disk.
        finally:
            self._ring = None
            lead.give_up()

    def _new_ring(self) -> Ring | None:
        upkeep = Upkeep.load(self._trace)
        return Ring(self._trace, upkeep, self._mark) if upkeep.is_ring else None

    def _relieve(self) -> None:
        rest_s = 0.0
        while not self._ended.wait(rest_s):
            rest_s = 0.1
            try:
                self._leave_if_dismissed()
                if not (ring := self._ring):
                    continue
                if not self._has_arrow:  # Before the ring is full, and only where it leads.
                    for module in ("ring_backlog", "remnants"):
                        importlib.import_module(f"warpforge._store.{module}")
                    self._has_arrow = True
                ring.sync()
                rest_s *= not ring.relieve(0.1)
            except Exception as error:
                debug("the ring's backlog could not be worked on", error=error)

    def end(self) -> None:
        self._ended.set()
        self._threads[0].join(30)


def _is_recorded_here(trace: TraceFolder) -> bool:
    programs = list_folder(os.path.join(trace.journal, "programs"))
    ours = (name for name in programs if name.startswith(host.boot_id()))
    if any(name == _identity(name.rpartition("-")[2]) for name in ours):
        return True
    return any(map(trace.is_alive, liveness.home_slots(trace)))


def _outlive(trace: TraceFolder) -> None:
    """One keeper on each host does."""
    lock_path = os.path.join(trace.journal, ring_mark.FOLDER, f"outliving-{host.boot_id()}")
    if locks.acquire(lock_path, wait_s=1) is None:
        return
    from warpforge._store.projector import project

    def have_ended(wait_s: float) -> bool:
        time.sleep(wait_s)
        return not _is_recorded_here(trace)

    project(trace, have_ended)


def _close(*descriptors: int) -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in descriptors:
        os.dup2(nowhere, descriptor)


def main(path: str, mark_path: str, mark_inode: str) -> None:
    # Each of a survey's system calls gives up the GIL, and must not wait 5 ms to get it back.
    sys.setswitchinterval(1e-4)
    trace, mark = TraceFolder(path), Mark(mark_path, int(mark_inode))
    keeping = _Keeping(trace, mark)
    was_asked = bool(os.read(0, 1))
    with contextlib.suppress(OSError, WarpForgeError):
        stays = mark.holds() and (not was_asked or _is_recorded_here(trace))
        if stays:
            _close(1, *[2] * was_asked)  # Whoever reads what the recording printed must not wait.
            _outlive(trace)
        keeping.end()
        if stays:
            _tend_once(trace, mark)
    os._exit(0)
