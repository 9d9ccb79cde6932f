"""Finds the span context in whatever an application has to hand, for `child_of` and `linked_to`.

These values come off the network, so nothing here raises. OpenTelemetry is never imported: a
program that passes one of its objects has loaded it.
"""

import contextlib
import sys
from typing import Any

from warpforge._journal.contexts import LINK, PARENT, Context, parse_traceparent

_TEXT = (str, bytes, bytearray)


def _from_text(value: object) -> Context | None:
    if isinstance(value, list | tuple) and len(value) == 1:  # A carrier may list each header.
        value = value[0]
    if isinstance(value, bytes | bytearray):
        value = value.decode("latin-1")
    return parse_traceparent(value) if isinstance(value, str) else None


def _from_carrier(carrier: Any) -> Context | None:
    for name, value in carrier.items():
        if isinstance(name, _TEXT) and name.lower() in ("traceparent", b"traceparent"):
            return _from_text(value)
    return None


def _find(value: Any) -> Context | None:
    if isinstance(value, _TEXT):
        return _from_text(value)
    otel: Any = sys.modules.get("opentelemetry.trace")
    if otel and isinstance(value, sys.modules["opentelemetry.context"].Context):
        value = otel.get_current_span(value)
    if hasattr(value, "get_span_context"):
        value = value.get_span_context()
    if hasattr(value, "trace_flags"):
        if not (0 < value.trace_id < 1 << 128 and 0 < value.span_id < 1 << 64):
            return None
        return Context(
            f"{value.trace_id:032x}", f"{value.span_id:016x}", bool(value.trace_flags & 1)
        )
    return _from_carrier(value) if hasattr(value, "items") else None


def word(prefix: str, value: object) -> bytes | None:
    """`value` as a word of a span's `otel` field; None if it holds no valid context."""
    try:
        context = _find(value)
    except Exception:
        return None
    return context and (prefix + context.word()).encode()


def words(parents: list[object], links: list[object]) -> bytes:
    """The words for the first valid parent, and for each valid link once."""
    parent = next(filter(None, (word(PARENT, value) for value in parents)), None)
    linked = dict.fromkeys(word(LINK, value) for value in links)
    return b" ".join(filter(None, [parent, *linked]))


def each(values: Any) -> list[object]:
    """The items of an iterable, as far as it gets; or one context, though it may be iterable."""
    found: list[object] = []
    with contextlib.suppress(Exception):
        marks = ("items", "trace_flags", "get_span_context")
        single = isinstance(values, _TEXT) or any(hasattr(values, name) for name in marks)
        found.extend([values] if single else values)
    return found
