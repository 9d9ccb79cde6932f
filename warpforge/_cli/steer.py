"""`warpforge pause` and `resume`."""


def pause() -> None:
    """Not written yet."""


def resume() -> None:
    """Not written yet."""
