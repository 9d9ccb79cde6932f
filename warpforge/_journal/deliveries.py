"""How far each export and upload has got with each writer, so that a ring knows what it costs.

A delivery notes 0 for EVERY_WRITER when it starts, as it may fail before it has met any of them.
"""

import contextlib
import os
import re

from warpforge._journal.atomic import write_atomically
from warpforge._journal.layout import TraceFolder, list_folder

EVERY_WRITER = "all"


def _folder(trace: TraceFolder) -> str:
    return os.path.join(trace.journal, "deliveries")


def note(trace: TraceFolder, name: str, writer: int | str, next_segment: int) -> None:
    """All of the writer's segments before this one have arrived. `name` is such as `upload`."""
    with contextlib.suppress(OSError):
        os.makedirs(folder := os.path.join(_folder(trace), name), exist_ok=True)
        write_atomically(os.path.join(folder, str(writer)), b"%d\n" % next_segment, durable=False)


def owed(trace: TraceFolder, slot: int) -> dict[str, int]:
    """For each delivery, the writer's first segment that is not known to have arrived."""
    found = {}
    for name in list_folder(_folder(trace)):
        for writer in (EVERY_WRITER, slot):
            path = os.path.join(_folder(trace), name, str(writer))
            if os.path.isfile(path):
                with contextlib.suppress(OSError), open(path, "rb") as file:
                    digits = re.fullmatch(rb"([0-9]{1,9})\n", file.read(16))
                    found[name] = int(digits[1]) if digits else 0
    return found
