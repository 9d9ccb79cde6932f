"""How a backend runs its operations."""

import enum


class Tier(enum.Enum):
    """Which kernels run."""

    __module__ = "warpforge"
    PRODUCTION = "production"
    OPTIMIZED_OBSERVABLE = "optimized_observable"
    CORRECTNESS = "correctness"


class Salt(enum.Enum):
    """How much a kernel measures of itself."""

    __module__ = "warpforge"
    NONE = "none"
    TIMING = "timing"
    TRACE = "trace"
