"""The process that uploads a trace while it is recorded. It goes on if the recording is killed.

One leads on each host. Those of the other ranks there stand by, and help only as they end.
"""

import contextlib
import dataclasses
import json
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from warpforge import _threads
from warpforge._errors import WarpForgeError, warn
from warpforge._journal import expiry, host, liveness, locks
from warpforge._journal.layout import TraceFolder
from warpforge._store.bucket import BucketError
from warpforge._store.manifest import Manifest, manifest_path
from warpforge._store.projector import Projector
from warpforge._store.upload import Uploader
from warpforge._store.upload_claim import Refusal, own_file

# A tail that keeps changing is sent whole each time, so the larger it is, the less often.
TAIL_S, LONGEST_TAIL_S, _TAIL_BYTES_PER_S = 30.0, 300.0, 4000
LAST_TRIES_S = 8.0  # Once the recording has ended, for how long an outage is waited out,
LAST_WAIT_S = 60.0  # and a bucket that does answer.
_STALL_S = _LONGEST_PAUSE_S = 15.0


def _tail_wait_s(held: Manifest) -> float:
    size_bytes = sum(part.size_bytes for part in held.parts if part.number >= held.next_part)
    return min(max(size_bytes / _TAIL_BYTES_PER_S, TAIL_S), LONGEST_TAIL_S)


class _Rounds:
    def __init__(self, uploader: Uploader, ended: threading.Event) -> None:
        self._uploader, self._trace, self._ended = uploader, uploader.trace, ended
        self._sent: dict[int, tuple[object, float]] = {}  # Which manifest, and when.
        self._next_sealed_s = 0.0
        self._leads = self._has_warned = False
        self.is_orphan = False
        self.shortfall: Exception | str | None = "the bucket is too slow to wait for"

    def _lead(self) -> bool:
        if not self._leads:
            with contextlib.suppress(OSError):
                path = own_file(self._trace, f"lead-{host.boot_id()}.lock")
                self._leads = locks.acquire(path) is not None  # Until this process ends.
        return self._leads

    def _due(self, *, last: bool) -> dict[int, object]:
        """The writers with news, and what their manifests are now."""
        trace, due, retired = self._trace, dict[int, object](), expiry.retired(self._trace)
        for slot in liveness.home_slots(trace):
            version: object = "retired"
            if slot not in retired:
                try:
                    status = os.stat(manifest_path(trace.path, slot))
                except OSError:
                    continue
                version = status.st_ino, status.st_mtime_ns, status.st_size
            sent_version, sent_s = self._sent.get(slot, (None, -math.inf))
            if version == sent_version:
                continue
            held = self._uploader.held(slot)
            if not last and slot not in retired and time.monotonic() < sent_s + _tail_wait_s(held):
                local = Manifest.load(trace.path, slot)
                if held.parts and local and local.next_part == held.next_part:
                    continue
            due[slot] = version
        return due

    def _send(self, *, last: bool) -> None:
        due = self._due(last=last)
        self._uploader.round(list(due))
        for slot in due.keys() - self._uploader.problems.keys():
            self._sent[slot] = due[slot], time.monotonic()
        if not last and time.monotonic() >= self._next_sealed_s:
            for slot in self._sent.keys() - due.keys() - self._uploader.problems.keys():
                if not (self._uploader.held(slot).complete or self._trace.is_replaced(slot)):
                    self._uploader.send_sealed(slot)
            self._next_sealed_s = time.monotonic() + TAIL_S

    def _follow(self, is_over: Callable[[float], bool]) -> None:
        pause_s = 0.0
        while not is_over(pause_s):
            began_cpu_s = time.process_time()
            try:
                if self._lead():
                    self._send(last=False)
                pause_s = max(1.0, 5 * (time.process_time() - began_cpu_s))
            except BucketError as error:
                pause_s = max(1.0, 2 * pause_s)
                if not self._has_warned:
                    warn(f"{error}; the program runs on, and the upload catches up when it can")
                self._has_warned = True
            pause_s = min(pause_s, _LONGEST_PAUSE_S)

    def _follow_alone(self) -> None:
        """The projector may have died with the recording, and the program may have outlived it."""
        trace = self._trace
        with Projector(trace) as projector:

            def is_over(wait_s: float) -> bool:
                time.sleep(max(wait_s, 2))  # A dying process lets go of its files in no set order.
                has_ended = not any(map(trace.is_alive, liveness.home_slots(trace)))
                self._uploader.check_trace()
                with contextlib.suppress(OSError):
                    projector.step(tail=True, wait_s=10 * has_ended)
                return has_ended

            self._follow(is_over)

    def _finish(self) -> None:
        uploader, deadline = self._uploader, time.monotonic() + LAST_TRIES_S
        while True:
            objects = uploader.objects
            try:
                self._send(last=True)
            except BucketError as error:
                self.shortfall = error
                if error.is_lasting:
                    return
            else:  # A writer that is alive is another rank's, or has outlived the recording.
                slots = liveness.home_slots(self._trace)
                known = (s for s in slots if s in self._sent or self._trace.segments(s))
                self.shortfall = uploader.shortfall([s for s in known if not self._is_others(s)])
                if not self.shortfall or isinstance(self.shortfall, Refusal):
                    return
            if uploader.objects > objects:
                deadline = time.monotonic() + LAST_TRIES_S
            if time.monotonic() >= deadline:
                return
            time.sleep(0.5)

    def _is_others(self, slot: int) -> bool:
        return slot not in self._uploader.problems and self._trace.is_alive(slot)

    def run(self) -> None:
        try:
            self._follow(self._ended.wait)
            if self.is_orphan:
                self._follow_alone()
            self._finish()
        except Exception as error:
            self.shortfall = error if isinstance(error, WarpForgeError) else repr(error)
            if not self._ended.is_set():
                warn(f"the upload has stopped, and the program runs on: {self.shortfall}")


def main(path: str, url: str) -> NoReturn:
    """A byte on standard input says that the tables are finished. It then prints a Delivery."""
    trace, ended = TraceFolder(path), threading.Event()
    try:
        uploader = Uploader(trace, url, is_recording=True)
    except (OSError, WarpForgeError) as error:
        warn(f"the upload cannot start, and the program runs on: {error}")
        sys.exit(1)
    rounds = _Rounds(uploader, ended)
    worker = _threads.Thread(name="upload", target=rounds.run, daemon=True)
    worker.start()
    rounds.is_orphan = not os.read(0, 1)
    if rounds.is_orphan:  # Whoever reads the program's output must not be kept waiting.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    ended.set()
    deadline, objects = time.monotonic() + LAST_WAIT_S, -1
    while worker.is_alive() and objects < uploader.objects and time.monotonic() < deadline:
        objects = uploader.objects
        worker.join(None if rounds.is_orphan else _STALL_S)
    with contextlib.suppress(OSError):
        print(json.dumps(dataclasses.asdict(uploader.delivery(rounds.shortfall))))
        sys.stdout.flush()
    os._exit(0)  # An object that is half sent never appears.
