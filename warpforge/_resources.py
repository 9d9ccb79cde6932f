"""Finds the non-Python sources: at the top of a checkout, or bundled inside a wheel."""

import os

PACKAGE = os.path.dirname(os.path.realpath(__file__))
COLLECTOR_LIBRARY = os.path.join(PACKAGE, "_capture", "libwarpforge_collector.so")


def resource(*parts: str) -> str:
    """The path of a file under `schemas/`, `kernels/`, `exporters/` or `examples/`."""
    bundled = os.path.join(PACKAGE, "_bundled")
    return os.path.join(bundled if os.path.isdir(bundled) else os.path.dirname(PACKAGE), *parts)
