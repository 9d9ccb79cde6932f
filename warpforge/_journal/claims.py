"""How writers share a trace with no coordinator. collector/claims.cpp speaks the same protocol."""

import errno
import os
import time
import zlib
from builtins import open  # noqa: UP029 - at shutdown, the built-in name is gone

from warpforge._journal.layout import TraceFolder

_LONGEST_PAUSE_S = 4.0


def _first_free(folder: str, number: int) -> int:
    """From `number` on. Numbers are taken in order, so a few looks find where they end."""

    def is_taken(number: int) -> bool:
        return os.path.lexists(os.path.join(folder, f"{number:05d}"))

    stride = 1
    while is_taken(number + stride - 1):
        number, stride = number + stride, stride * 2
    while stride := stride // 2:
        if is_taken(number + stride - 1):
            number += stride
    return number


def claim_number(folder: str, limit: int) -> int:
    """Create the next numbered subfolder, and return its number."""
    number = lost = 0
    while (number := _first_free(folder, number)) < limit:
        try:
            os.mkdir(os.path.join(folder, f"{number:05d}"))
        except FileExistsError:
            # Ranks that start together all want the same one, and only one gets it each round.
            number, lost = number + 1, lost + 1
            time.sleep(os.urandom(1)[0] / 256 * min(0.0005 * 2 ** min(lost, 20), _LONGEST_PAUSE_S))
        else:
            return number
    raise OSError(errno.EMLINK, f"all {limit} numbers are taken")


def agreed_value(trace: TraceFolder, key: str) -> int | None:
    """What `key` was agreed to be."""
    for _ in range(200):  # The winner writes just after it creates; the newline says that it has.
        try:
            with open(os.path.join(trace.journal, "agreed", key), "rb") as file:
                digits = file.read(32)
            if digits.endswith(b"\n"):
                return int(digits)
        except (OSError, ValueError):
            return None
        time.sleep(0.001)
    return None


def propose_value(trace: TraceFolder, key: str, value: int) -> int:
    """The agreed value of `key`, which is `value` if there was none."""
    try:
        with open(os.path.join(trace.journal, "agreed", key), "xb") as file:
            file.write(b"%d\n" % value)
    except OSError:
        agreed = agreed_value(trace, key)
        return value if agreed is None else agreed
    return value


def claim_device(trace: TraceFolder, identity: str) -> tuple[int, bool]:
    """The trace-wide key of a device, and whether this call was the one to claim it."""
    key = agreed_value(trace, f"device-{identity}")
    if key is not None:
        return key, False
    try:
        proposal = claim_number(os.path.join(trace.journal, "devices"), 1 << 20)
    except (
        OSError
    ):  # With no room on the disk for a claim, a key far from the claimed ones will do.
        proposal = 1 << 20 | zlib.crc32(identity.encode()) >> 2
    key = propose_value(trace, f"device-{identity}", proposal)
    return key, key == proposal
