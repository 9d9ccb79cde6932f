"""Records the pauses of Python's garbage collector, while this process has a writer open."""

import atexit
import contextlib
import gc
import os
from collections.abc import Callable

from warpforge._journal.host import now
from warpforge._journal.writer import Writer

Callback = Callable[[str, dict[str, int]], object]

# A full collection is recorded however short it is. collector/gc_pauses.cpp does the same.
_FULL, _SHORTEST_NS = 2, 500_000
_watching: list[Callback] = []


def python_callback(writer: Writer) -> Callback:
    """For a writer that has no native one. It can interrupt anything, so it imports nothing."""
    pid, began = os.getpid(), 0

    def callback(phase: str, info: dict[str, int]) -> None:
        nonlocal began
        if phase == "start":
            began = now()
            return
        start, duration, began = began, now() - began, 0
        notable = info["generation"] == _FULL or duration >= _SHORTEST_NS
        # A forked child can collect before it has let go of its parent's writer.
        if start and notable and os.getpid() == pid:
            fields = b'{"generation": %d, "collected": %d}' % (
                info["generation"],
                info["collected"],
            )
            writer.log("gc", "info", "garbage collection", fields, start, max(duration, 1))

    return callback


def watch(callback: Callback) -> None:
    unwatch()
    if os.environ.get("WARPFORGE_GC") != "0":
        _watching.append(callback)
        gc.callbacks.append(callback)


def unwatch() -> None:
    while _watching:
        with contextlib.suppress(ValueError):  # The program may have emptied the list.
            gc.callbacks.remove(_watching.pop())


atexit.register(unwatch)
