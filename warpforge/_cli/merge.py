"""`warpforge merge`."""


def merge() -> None:
    """Not written yet."""
