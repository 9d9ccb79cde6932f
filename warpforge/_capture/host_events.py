"""`warpforge.event` and `warpforge.structlog_processor`: rows of `logs`."""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from warpforge import _diagnostics
from warpforge._capture.attributes import as_json
from warpforge._journal import current

EventDict = TypeVar("EventDict", bound=Mapping[str, Any])
# A level, a message and attributes.
Entry = tuple[str, object, dict[str, object]]

# A signal handler or a finaliser may log while we do. So may a `__str__` that we call, endlessly.
_DEEPEST = 3
_STRUCTLOG_LEVELS = {name: name for name in ("debug", "warning", "error", "critical")}
_STRUCTLOG_LEVELS |= {"warn": "warning", "exception": "error", "err": "error", "fatal": "critical"}
_NOT_ATTRIBUTES = ("event", "exc_info", "_record", "_from_structlog")


class _ThreadState(threading.local):
    depth = 0
    # These two keep a line that passes both the processor and a `LogHandler` to one row.
    after_structlog = False
    last_created: object = None


this_thread = _ThreadState()


def record(source: str, describe: Callable[[], Entry | None]) -> None:
    """Journal what `describe` gives. It is called only while something is recording."""
    depth = this_thread.depth
    try:
        if depth < _DEEPEST and (writer := current.writer()):
            this_thread.depth = depth + 1
            if entry := describe():
                level, message, attributes = entry
                writer.log(
                    source, level, _text(message), as_json(attributes) if attributes else None
                )
    except Exception as error:
        _diagnostics.debug("a host event was not recorded", source=source, error=error)
    finally:
        this_thread.depth = depth


def _text(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def is_repeat(log_record: Any) -> bool:
    """Whether this `logging` record, or the copy that structlog makes of one, has just been here.

    They share one float object, which unlike the record keeps no traceback alive.
    """
    repeat = this_thread.last_created is log_record.created
    this_thread.last_created = log_record.created
    return repeat


@functools.cache
def traceback_formatter() -> Callable[[BaseException], list[str]]:
    import traceback

    for name in ("ast", "tokenize", "unicodedata"):  # It imports these as it goes.
        importlib.import_module(name)
    return traceback.format_exception


def exception_attributes(exc_info: object) -> dict[str, object]:
    """Under OpenTelemetry's names. `exc_info` is any of the forms that logging calls take."""
    if isinstance(exc_info, tuple):
        error = exc_info[1]
    else:
        error = exc_info if isinstance(exc_info, BaseException) else exc_info and sys.exception()
    if not isinstance(error, BaseException):
        return {}
    found: dict[str, object] = {
        "exception.type": type(error).__name__,
        "exception.message": _text(error),
    }
    with contextlib.suppress(Exception):  # At shutdown, its own imports fail.
        found["exception.stacktrace"] = "".join(traceback_formatter()(error))
    return found


def _is_same(value: object, ours: object) -> bool:
    return type(value) is type(ours) and value == ours


def merged(fields: dict[str, object], ours: dict[str, object]) -> dict[str, object]:
    """A field of the program's that has one of our names is kept as `extra.<name>`."""
    clashes = (name for name in ours if name in fields and not _is_same(fields[name], ours[name]))
    return fields | {f"extra.{name}": fields[name] for name in clashes} | ours


def event_dict_attributes(event_dict: Mapping[str, Any], level: str) -> dict[str, object]:
    fields = {str(name): value for name, value in event_dict.items() if name not in _NOT_ATTRIBUTES}
    if _is_same(fields.get("level"), level):  # From `add_log_level`: the row has a column for it.
        del fields["level"]
    return merged(fields, exception_attributes(event_dict.get("exc_info")))


def event(name: str, /, **fields: object) -> None:
    """Record that something happened now, in the current span. With no recording, does nothing."""
    if current.writer is not type(None):
        record("event", lambda: ("info", name, fields))


def structlog_processor(logger: object, method_name: str, event_dict: EventDict) -> EventDict:
    """A structlog processor that records each line, and hands it on unchanged.

    Put it before the renderer. With no recording, it does nothing.
    """

    def describe() -> Entry | None:
        # After the renderer, there is only the line.
        fields = event_dict if isinstance(event_dict, Mapping) else {"event": event_dict}
        if "_record" not in fields:
            this_thread.after_structlog = True
        elif is_repeat(fields["_record"]):  # It is in a formatter of the `logging` module.
            return None
        level = _STRUCTLOG_LEVELS.get(method_name, "info")
        return level, fields.get("event", ""), event_dict_attributes(fields, level)

    if current.writer is not type(None):
        record("structlog", describe)
    return event_dict
