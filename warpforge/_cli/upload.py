"""`warpforge upload`."""


def upload() -> None:
    """Not written yet."""
