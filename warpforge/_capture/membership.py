"""Which trace this process is part of. Its writer is opened by its first event."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from warpforge._capture import gc_pauses, spans
from warpforge._journal import current

if TYPE_CHECKING:
    from warpforge._journal.writer import Writer


class Membership:
    def __init__(self, path: str, api: str, facts: bytes = b"") -> None:
        self.path, self._api, self._facts = path, api, facts
        self._lock = threading.RLock()
        self._opened = False
        self._writer: Writer | None = None

    def writer(self) -> "Writer | None":
        """None if the disk would not have one."""
        if self._writer is None:
            with self._lock:
                if not self._opened:
                    self._opened = True
                    self._writer = self._open()
        return self._writer

    def _open(self) -> "Writer | None":
        from warpforge._capture import native
        from warpforge._journal import stop_marker
        from warpforge._journal.layout import TraceFolder

        trace = TraceFolder(self.path)
        try:
            writer = native.NativeWriter(trace, native.collector())
        except native.NoCollector:
            from warpforge._journal.file_writer import FileWriter

            try:
                if stop_marker.is_placed():
                    return None
                plain = FileWriter(trace, "program", sys.orig_argv, self._facts)
            except OSError as error:
                trace.warn_of_disk(error)
                return None
            atexit.register(plain.close, "exited")
            if workers := sys.modules.get("multiprocessing.util"):  # Forked ones skip atexit.
                workers.Finalize(None, plain.close, ("exited",), exitpriority=-1000)
            gc_pauses.watch(gc_pauses.python_callback(plain))
            return plain
        if not writer.start(all_calls=self._api == "all", facts=self._facts):
            return None
        gc_pauses.watch(writer.gc_callback)
        return writer

    def for_forked_child(self) -> "Membership":
        if self._writer:
            self._writer.abandon()
        return Membership(self.path, self._api)


active: Membership | None = None
# Called with True just after a `trace()` block starts a recording, and False just before it ends.
listeners: list[Callable[[bool], None]] = []


def _switch(membership: Membership | None) -> None:
    global active
    gc_pauses.unwatch()
    active = membership
    current.writer = membership.writer if membership else type(None)
    spans.switch(on=membership is not None)


def _tell(*, starting: bool) -> None:
    for listener in listeners:
        listener(starting)


def set_active(membership: Membership | None) -> None:
    if active:
        _tell(starting=False)
    _switch(membership)
    if membership:
        _tell(starting=True)


def join_from_environment() -> None:
    set_active(Membership(os.environ["WARPFORGE_TRACE"], os.environ.get("WARPFORGE_API", "")))


if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: _switch(active and active.for_forked_child()))
