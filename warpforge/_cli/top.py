"""`warpforge top`."""


def top() -> None:
    """Not written yet."""
