"""The file by which a live trace is steered. collector/control.cpp reads it once a second.

It counts only if it belongs to the owner of `journal/`, and nobody else may write to it. A process
that follows it keeps `journal/SLOT/steered`, with the serial that it has carried out.
"""

import os
import re
from typing import NamedTuple

from warpforge._journal.layout import TraceFolder

FILE, ANSWER = "control", "steered"


class Control(NamedTuple):
    serial: int
    is_paused: bool
    window_ns: int  # Both are 0 if the trace is not sampled.
    period_ns: int
    grows_from_ns: int = 0  # On the wall clock; 0 if windows keep their length.
    most_period_ns: int = 0  # They grow no further; 0 for no limit.


def _numbers(path: str, *counts: int) -> list[int] | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
        with open(descriptor, "rb") as file:
            text = file.read(128) or b""
    except OSError:
        return None
    is_sound = re.fullmatch(b"([0-9]{1,19} )*[0-9]{1,19}\n", text) and len(text.split()) in counts
    return list(map(int, text.split())) if is_sound else None


def read(trace: TraceFolder) -> Control | None:
    found = _numbers(os.path.join(trace.journal, FILE), 4, 5, 6)
    return Control(found[0], bool(found[1]), *found[2:]) if found else None


def write(trace: TraceFolder, control: Control) -> None:
    draft = os.path.join(trace.journal, f".{FILE}.{os.urandom(4).hex()}.tmp")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "w") as file:
        numbers = control[: 4 if not control.grows_from_ns else 6 if control.most_period_ns else 5]
        file.write(" ".join(str(int(each)) for each in numbers) + "\n")
    os.replace(draft, os.path.join(trace.journal, FILE))


def carried_out(trace: TraceFolder, slot: int) -> int | None:
    """The last serial that a writer has acted on. None if it has no GPU work to steer."""
    found = _numbers(os.path.join(trace.writer(slot), ANSWER), 1)
    return found[0] if found else None
