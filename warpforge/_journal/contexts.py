"""OpenTelemetry span contexts as text: W3C `traceparent`, and the `otel` field of `span_begin`.

Standard library only: the traced process loads this.
"""

import re
from typing import NamedTuple

# The prefixes of the words of an `otel` field. The application's current span has none.
APPLICATION, PARENT, LINK = "=", "^", "+"

_IDS = r"(?!0{32})([0-9a-f]{32})%s(?!0{16})([0-9a-f]{16})"
_TRACEPARENT = re.compile(rf"(?!ff)([0-9a-f]{{2}})-{_IDS % '-'}-([0-9a-f]{{2}})(-.*)?")
_WORD = re.compile(rf"([=^+]?){_IDS % ''}([0-9a-f]{{2}})?")


class Context(NamedTuple):
    """Ids are in lower-case hex. `sampled` is None in traces that did not keep the flags."""

    trace_id: str
    span_id: str
    sampled: bool | None

    def traceparent(self) -> str:
        """Version 00, with no flag but `sampled`, which is set where it is unknown."""
        return f"00-{self.trace_id}-{self.span_id}-0{int(self.sampled is not False)}"

    def word(self) -> str:
        """As `span_begin` holds it, less its prefix."""
        flags = "" if self.sampled is None else f"0{int(self.sampled)}"
        return f"{self.trace_id}{self.span_id}{flags}"


class SpanContexts(NamedTuple):
    """With `is_application`, the row stands for `current`, rather than lying inside it."""

    current: Context | None = None
    is_application: bool = False
    parent: Context | None = None
    links: tuple[Context, ...] = ()


def _context(trace_id: str, span_id: str, flags: str | None) -> Context:
    return Context(trace_id, span_id, None if flags is None else bool(int(flags, 16) & 1))


def parse_traceparent(text: str | None) -> Context | None:
    """None for anything that W3C Trace Context says to ignore."""
    match = _TRACEPARENT.fullmatch((text or "").strip(" \t"))
    if not match or (match[1] == "00" and match[5]):  # Only later versions may say more.
        return None
    return _context(match[2], match[3], match[4])


def parse_otel(text: str | None) -> SpanContexts:
    """Malformed words are skipped, and a link that is repeated counts once."""
    current, is_application, parent = None, False, None
    links: dict[Context, None] = {}
    for word in (text or "").split(" "):
        if match := _WORD.fullmatch(word):
            context = _context(match[2], match[3], match[4])
            if match[1] == LINK:
                links[context] = None
            elif match[1] == PARENT:
                parent = context
            else:
                current, is_application = context, match[1] == APPLICATION
    return SpanContexts(current, is_application, parent, tuple(links))
