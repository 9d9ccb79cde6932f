"""The variables that make a process, and all that it starts, record into a trace."""

import os
import sysconfig
from typing import NamedTuple

from warpforge._capture import native
from warpforge._journal.layout import TraceFolder

TRACE_VARIABLE, API_VARIABLE = "WARPFORGE_TRACE", "WARPFORGE_API"
API_CHOICES = ("launches", "all")


class Setup(NamedTuple):
    variables: dict[str, str]
    # If GPU work will not be recorded: the loss's reason, and a sentence for the user.
    obstacle: tuple[str, str] | None


def conflict() -> str | None:
    other = os.environ.get("CUDA_INJECTION64_PATH")
    foreign = other and not native.is_ours(other)
    return f"CUDA_INJECTION64_PATH names another tool, {other}" if foreign else None


def cupti_hint() -> dict[str, str]:
    """Our own environment is the last place where the collector looks for CUPTI."""
    return {"WARPFORGE_PACKAGES": sysconfig.get_path("platlib")}


def setup_for(trace: TraceFolder, api: str) -> Setup:
    variables = {TRACE_VARIABLE: trace.path, API_VARIABLE: api}
    try:
        library = native.collector().path
    except native.NoCollector as reason:
        return Setup(variables, ("no_collector", f"GPU work is not recorded: {reason}"))
    if problem := conflict():
        return Setup(variables, ("cupti_conflict", f"GPU work is not recorded: {problem}"))
    injection = {"CUDA_INJECTION64_PATH": library, "NVTX_INJECTION64_PATH": library}
    return Setup(variables | injection | cupti_hint(), None)
