"""What this process is recording into, and which span each task is in."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

    from warpforge._journal.writer import Writer

# The token of the innermost span. The native collector reads it too, at each launch.
SPAN: ContextVar[int] = ContextVar("warpforge_span", default=0)

# Gives the writer, opening it if this is the first event. None when nothing is being recorded.
source: "Callable[[], Writer | None] | None" = None


def writer() -> "Writer | None":
    return source() if source else None
