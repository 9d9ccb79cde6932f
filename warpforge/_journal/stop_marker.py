"""The file that tells the children of a `trace()` block that the block has ended."""

import contextlib
import os

from warpforge._journal.layout import TraceFolder

VARIABLE = "WARPFORGE_STOP"


def new_path(trace: TraceFolder) -> str:
    """Each block has its own, as the blocks of several ranks can share a trace."""
    return os.path.join(trace.journal, f"stopped-{os.urandom(4).hex()}")


def place(path: str) -> None:
    with contextlib.suppress(OSError), open(path, "w"):
        pass


def is_placed() -> bool:
    return os.path.exists(os.environ.get(VARIABLE, ""))
