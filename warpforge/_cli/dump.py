"""`warpforge dump`."""


def dump() -> None:
    """Not written yet."""
