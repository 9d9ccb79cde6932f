"""The one expected error, and the one way to warn a traced program's user."""

from warpforge import _diagnostics


class WarpForgeError(Exception):
    """Bad usage or bad input. The message says what is wrong and what to do."""

    __module__ = "warpforge"


def warn(message: str) -> None:
    """Print one line to standard error.

    Not `warnings.warn`: under `-W error` that would raise inside the traced program.
    """
    _diagnostics.warning(message)
