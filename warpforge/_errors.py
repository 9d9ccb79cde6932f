"""The one expected error, and the one way to warn a traced program's user."""

import contextlib
import sys


class WarpForgeError(Exception):
    """Bad usage or bad input. The message says what is wrong and what to do."""

    __module__ = "warpforge"


def warn(message: str) -> None:
    """Print one line to standard error.

    Not `warnings.warn`: under `-W error` that would raise inside the traced program.
    """
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"warpforge: warning: {message}\n")
        sys.stderr.flush()
