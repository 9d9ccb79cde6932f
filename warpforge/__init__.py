"""WarpForge: a flight recorder for GPU programs.

The names in `__all__` are the whole public interface; every module below is private. Importing
this loads no NumPy, Arrow, DuckDB, CUDA, OpenTelemetry or logging library, as it happens inside
the program being traced. A package with a pytest plugin may be imported before pytest only if it
says PYTEST_DONT_REWRITE here.
"""

import importlib as _importlib
import os as _os
import typing as _typing

from warpforge._capture.external_ids import external_id
from warpforge._capture.host_events import event, structlog_processor
from warpforge._capture.spans import span
from warpforge._errors import WarpForgeError
from warpforge._version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from warpforge._analysis.comparison import compare
    from warpforge._backends.choices import Salt, Tier
    from warpforge._backends.interface import Backend
    from warpforge._backends.registry import backend
    from warpforge._backends.vortex.backend import VortexBackend
    from warpforge._backends.vortex.errors import VortexError
    from warpforge._campaign.running import run_campaign
    from warpforge._capture.contexts import Context
    from warpforge._capture.hardware.devices import Device, devices
    from warpforge._capture.log_handler import LogHandler
    from warpforge._capture.ptx_salt import SaltedPtx, salt_ptx
    from warpforge._capture.recording import Recording
    from warpforge._capture.salt_header import include_dir
    from warpforge._capture.services import Launch, Services
    from warpforge._capture.span_processor import SpanProcessor
    from warpforge._profilers.config import ProfileConfig
    from warpforge._profilers.profiling import profile
    from warpforge._store.fleet.dataset import Fleet, open_fleet
    from warpforge._store.subscription import Subscription
    from warpforge._store.trace import Trace, open
    from warpforge._tracing import trace

__all__ = [
    "Backend",
    "Context",
    "Device",
    "Fleet",
    "Launch",
    "LogHandler",
    "ProfileConfig",
    "Recording",
    "Salt",
    "SaltedPtx",
    "Services",
    "SpanProcessor",
    "Subscription",
    "Tier",
    "Trace",
    "VortexBackend",
    "VortexError",
    "WarpForgeError",
    "backend",
    "compare",
    "devices",
    "event",
    "external_id",
    "include_dir",
    "open",
    "open_fleet",
    "profile",
    "run_campaign",
    "salt_ptx",
    "span",
    "structlog_processor",
    "trace",
]

_HOMES = {
    "Backend": "_backends.interface",
    "backend": "_backends.registry",
    "Salt": "_backends.choices",
    "Tier": "_backends.choices",
    "VortexBackend": "_backends.vortex.backend",
    "VortexError": "_backends.vortex.errors",
    "LogHandler": "_capture.log_handler",
    "SpanProcessor": "_capture.span_processor",
    "Recording": "_capture.recording",
    "SaltedPtx": "_capture.ptx_salt",
    "salt_ptx": "_capture.ptx_salt",
    "Context": "_capture.contexts",
    "Services": "_capture.services",
    "Launch": "_capture.services",
    "Device": "_capture.hardware.devices",
    "devices": "_capture.hardware.devices",
    "include_dir": "_capture.salt_header",
    "Subscription": "_store.subscription",
    "ProfileConfig": "_profilers.config",
    "profile": "_profilers.profiling",
    "compare": "_analysis.comparison",
    "run_campaign": "_campaign.running",
    "trace": "_tracing",
    "Trace": "_store.trace",
    "open": "_store.trace",
    "Fleet": "_store.fleet.dataset",
    "open_fleet": "_store.fleet.dataset",
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'warpforge' has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"warpforge.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if _os.environ.get("WARPFORGE_TRACE"):
    _importlib.import_module("warpforge._capture.membership").join_from_environment()
