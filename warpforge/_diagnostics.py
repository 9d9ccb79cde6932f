"""WarpForge's own messages, on standard error.

They go through a structlog logger that is ours alone: the program's structlog configuration and
its `logging` tree are neither read nor changed. `WARPFORGE_LOG=debug` adds the debug messages, and
`WARPFORGE_LOG=json` gives all of them as JSON lines.
"""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

_may_import = True
_logger: Any = None


@functools.cache
def _dumps() -> Callable[..., str]:
    import json

    return json.dumps


def stop_importing() -> None:
    """From now on a message imports nothing, and does without structlog if it has no logger yet."""
    global _may_import
    _dumps()
    _may_import = False


def _choices() -> set[str]:
    return {"debug", "json"} & set(os.environ.get("WARPFORGE_LOG", "").lower().split(","))


def _render(logger: object, level: str, entry: dict[str, object]) -> str:
    """The one processor. It needs nothing of structlog, so the output is the same without it."""
    if "json" in _choices():
        origin = {"logger": "warpforge", "level": level, "time": time.time(), "pid": os.getpid()}
        return _dumps()(entry | origin, default=str)
    fields = "".join(f" {name}={value!r}" for name, value in entry.items() if name != "event")
    return f"warpforge: {level}: {entry['event']}{fields}"


class _StandardError:
    """Whatever `sys.stderr` is now. It takes no lock, so a signal handler or a fork is safe."""

    @staticmethod
    def warning(line: str) -> None:
        sys.stderr.write(f"{line}\n")
        sys.stderr.flush()

    debug = warning


def _structlog_logger() -> Any:
    global _logger
    if _logger is None and _may_import and not sys.is_finalizing():
        with contextlib.suppress(Exception):  # Absent, half imported, or out of descriptors.
            import structlog

            _logger = structlog.BoundLogger(_StandardError, [_render], {})  # type: ignore[list-item]
    return _logger


def _say(level: str, event: str, fields: dict[str, object]) -> None:
    try:
        if (logger := _structlog_logger()) is not None:
            getattr(logger.bind(**fields), level)(event)
        else:
            _StandardError.warning(_render(None, level, fields | {"event": event}))
    except Exception:  # A closed stream, or a field whose repr raises.
        return


def debug(event: str, /, **fields: object) -> None:
    """Silent unless WARPFORGE_LOG asks for it. Never raises."""
    if _choices():
        _say("debug", event, fields)


def warning(event: str, /, **fields: object) -> None:
    """Always shown. Never raises."""
    _say("warning", event, fields)
