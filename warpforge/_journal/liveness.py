"""Whether a writer may yet write more, seen from its own host or from another.

On its own host, the lock on its file `alive` says so. Between hosts a lock may mean nothing, so
that file also names the host, is touched while the writer lives, and says when it has ended.
collector/liveness.cpp speaks the same protocol.
"""

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from warpforge import _threads
from warpforge._journal import host, locks

if TYPE_CHECKING:
    from warpforge._journal.layout import TraceFolder

BEAT_S = 10.0
SILENCE_S = 120.0  # After this long without a beat, a writer on another host is taken for dead.
_FILE, _ENDED = "alive", b"ended\n"
_SAFELY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_STAMP = re.compile(rb"([^\n]{1,80}) ([0-9]{1,9})\n(ended\n)?")


class _Stamp(NamedTuple):
    boot_id: str
    pid: int
    has_ended: bool
    beat_s: float

    @property
    def is_home(self) -> bool:
        return self.boot_id == host.boot_id()

    def is_fresh(self, now_s: float | None = None) -> bool:
        """A beat may come from a clock that is ahead, but not by a day."""
        return -86400 < (now_s or time.time()) - self.beat_s < SILENCE_S


def _path(trace: "TraceFolder", slot: int) -> str:
    return os.path.join(trace.writer(slot), _FILE)


def _stamp(trace: "TraceFolder", slot: int) -> _Stamp | None:
    """None for an imported or merged writer, and one of an earlier version."""
    try:  # To open it is what makes NFS ask the server.
        descriptor = os.open(_path(trace, slot), os.O_RDONLY | _SAFELY)
        try:
            found, status = _STAMP.match(os.read(descriptor, 128)), os.fstat(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    if not found:
        return None
    beat_s = status.st_mtime
    if beat_s > time.time() + SILENCE_S:  # As from a zip file that was made in another time zone.
        beat_s = min(beat_s, status.st_ctime)
    return _Stamp(os.fsdecode(found[1]), int(found[2]), bool(found[3]), beat_s)


def hold(trace: "TraceFolder", slot: int) -> int | None:
    """For a new writer, before its first segment. Closing the descriptor lets go of the lock."""
    descriptor = locks.acquire(_path(trace, slot), wait_s=0.2)
    with contextlib.suppress(OSError):
        if descriptor is not None:
            os.write(descriptor, os.fsencode(f"{host.boot_id()} {os.getpid()}\n"))
        folder = os.path.join(trace.journal, "hosts", host.boot_id())
        os.makedirs(folder, exist_ok=True)
        os.close(os.open(os.path.join(folder, f"{slot:05d}"), os.O_WRONLY | os.O_CREAT, 0o666))
    return descriptor


def note_end(trace: "TraceFolder", slot: int) -> None:
    """After the writer's last event. Other hosts then need not wait for its silence."""
    with contextlib.suppress(OSError):
        descriptor = os.open(_path(trace, slot), os.O_WRONLY | os.O_APPEND | _SAFELY)
        try:
            os.write(descriptor, _ENDED)
        finally:
            os.close(descriptor)


def _is_running(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[:1] != [b"Z"]
    except OSError:
        return False


def is_alive(trace: "TraceFolder", slot: int) -> bool:
    stamp, locked = _stamp(trace, slot), locks.state(_path(trace, slot))
    if stamp is None:  # Taking a live writer for dead is the worse mistake.
        return locked is not False
    if stamp.has_ended:
        return False
    if stamp.is_home and locked is not None:
        return locked
    return bool(locked) or stamp.is_fresh() or (stamp.is_home and _is_running(stamp.pid))


def is_tended_elsewhere(trace: "TraceFolder", slot: int) -> bool:
    """Whether another host's projector may still be at work on it, under a lease unseen here."""
    stamp = _stamp(trace, slot)
    return stamp is not None and not stamp.is_home and stamp.is_fresh()


def last_sign_s(trace: "TraceFolder", slot: int) -> float:
    """When it last gave a sign of life, by the file system's clock. 0 if it never has."""
    return stamp.beat_s if (stamp := _stamp(trace, slot)) else 0


def has_other_hosts(trace: "TraceFolder") -> bool:
    try:
        with os.scandir(os.path.join(trace.journal, "hosts")) as entries:
            return any(entry.name != host.boot_id() for entry in entries)
    except OSError:
        return False


def home_slots(trace: "TraceFolder") -> list[int]:
    """The writers that a recording on this host looks after. Those of other hosts cost nothing."""
    if not has_other_hosts(trace):
        stamps = {slot: _stamp(trace, slot) for slot in trace.slots()}
        return [slot for slot, stamp in stamps.items() if stamp is None or stamp.is_home]
    try:
        names = os.listdir(os.path.join(trace.journal, "hosts", host.boot_id()))
    except OSError:
        return []
    return sorted(int(name) for name in names if re.fullmatch(r"[0-9]{5}", name))


def proves_alive(trace: "TraceFolder", now_s: float | None = None) -> bool:
    """Whether any writer lives, for those who cannot act on a maybe. It takes up to SILENCE_S.

    One on another host is watched until it beats, or has been silent for too long. `now_s` is the
    time by the file system's clock, where that is known.
    """
    began, now_s = time.monotonic(), now_s or time.time()
    watched: dict[int, _Stamp] = {}
    for slot in trace.slots():
        stamp, locked = _stamp(trace, slot), locks.state(_path(trace, slot))
        if stamp is None or stamp.has_ended or locked or (stamp.is_home and locked is False):
            if is_alive(trace, slot):
                return True
        elif stamp.is_home and _is_running(stamp.pid):
            return True
        else:
            watched[slot] = stamp
    while (waited_s := time.monotonic() - began) < SILENCE_S:
        for slot, first in list(watched.items()):
            stamp = _stamp(trace, slot)
            if stamp is None or stamp.has_ended:
                del watched[slot]
            elif stamp.beat_s != first.beat_s:
                return True
            elif not stamp.is_fresh(now_s + waited_s):
                del watched[slot]
        if not watched:
            break
        time.sleep(BEAT_S / 10)
    return False


def beat(trace: "TraceFolder") -> None:
    """Tell other hosts what this one knows of its writers: many have no thread to do it."""
    for slot in home_slots(trace):
        stamp, path = _stamp(trace, slot), _path(trace, slot)
        if stamp is None or stamp.has_ended or not stamp.is_home:
            continue
        locked = locks.state(path)
        if locked or (locked is None and _is_running(stamp.pid)):
            with contextlib.suppress(OSError):
                os.utime(path)
        elif locked is False:
            note_end(trace, slot)


@contextlib.contextmanager
def beating(trace: "TraceFolder") -> Iterator[None]:
    """For a recording's projector. It has a thread, as one step of projecting can be long."""
    over = threading.Event()

    def keep_on() -> None:
        while not over.wait(BEAT_S):
            with contextlib.suppress(OSError):
                beat(trace)

    _threads.Thread(name="beat", target=keep_on, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        with contextlib.suppress(OSError):
            beat(trace)
