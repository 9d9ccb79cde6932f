"""`warpforge.LogHandler`."""

import logging
import sys
from types import FrameType

from warpforge._capture import host_events
from warpforge._capture.host_events import Entry, this_thread
from warpforge._journal import current

_LEVELS = (
    (logging.CRITICAL, "critical"),
    (logging.ERROR, "error"),
    (logging.WARNING, "warning"),
    (logging.INFO, "info"),
)
# What a record has besides these came from `extra`.
_STANDARD = {*vars(logging.LogRecord("", 0, "", 0, "", (), None)), "message", "asctime"}
_STANDARD |= {"_logger", "_name"}  # What structlog passes to its formatter.


def _was_recorded_by_structlog() -> bool:
    """Whether `structlog_processor` has just run, and it is structlog that calls `logging` now."""
    after_structlog, this_thread.after_structlog = this_thread.after_structlog, False
    frame: FrameType | None = sys._getframe() if after_structlog else None
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("warpforge", "logging"):
            return package == "structlog"
        frame = frame.f_back
    return False


def _message(record: logging.LogRecord) -> object:
    try:
        return record.getMessage()
    except Exception:  # The arguments do not fit the format.
        return record.msg


def _describe(record: logging.LogRecord) -> Entry | None:
    if host_events.is_repeat(record) or _was_recorded_by_structlog():
        return None
    level = next((name for least, name in _LEVELS if record.levelno >= least), "debug")
    attributes: dict[str, object] = {
        str(name): value for name, value in vars(record).items() if name not in _STANDARD
    }
    if isinstance(record.msg, dict) and "event" in record.msg:  # From structlog, not yet rendered.
        message = record.msg["event"]
        attributes |= host_events.event_dict_attributes(record.msg, level)
    else:
        message = _message(record)
    ours: dict[str, object] = {
        "logger": record.name,
        "code.file.path": record.pathname,
        "code.line.number": record.lineno,
        "code.function.name": record.funcName,
        **host_events.exception_attributes(record.exc_info),
    }
    if record.stack_info:
        ours["code.stacktrace"] = record.stack_info
    return level, message, host_events.merged(attributes, ours)


class LogHandler(logging.Handler):
    """A `logging` handler that records each line in the span that logged it.

    With no recording, it does nothing.
    """

    __module__ = "warpforge"

    def handle(self, record: logging.LogRecord) -> bool:
        """As the base class does, but with no lock: the journal has its own."""
        passed: object = self.filter(record)
        if passed:
            self.emit(passed if isinstance(passed, logging.LogRecord) else record)
        return bool(passed)

    def emit(self, record: logging.LogRecord) -> None:
        if current.writer is not type(None):
            host_events.record("logging", lambda: _describe(record))
