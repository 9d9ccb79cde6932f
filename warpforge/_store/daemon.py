"""The projector process of a lone `trace()`. It finishes even if the program is killed."""

import os
import sys
import threading
import time

from warpforge import _threads
from warpforge._errors import WarpForgeError
from warpforge._journal import stop_marker
from warpforge._journal.layout import TraceFolder
from warpforge._store import keeper


def main(path: str, marker: str) -> None:
    """Project until a byte, or the end of the file, arrives on standard input."""
    trace, ended = TraceFolder(path), threading.Event()
    keeper.start(trace)
    from warpforge._store.projector import follow  # Slow, and a ring may be filling.

    def await_end() -> None:
        if not os.read(0, 1):
            stop_marker.place(marker)
            time.sleep(
                1
            )  # A dying process closes this pipe and its journal in no particular order.
        ended.set()

    _threads.Thread(name="await-end", target=await_end, daemon=True).start()
    try:
        follow(trace, ended.wait)
    except (OSError, WarpForgeError):
        sys.exit(1)
    os._exit(0)  # The program is waiting, and there is nothing to tidy.
