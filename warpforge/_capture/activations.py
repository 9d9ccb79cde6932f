"""Gives each stretch in which one of the application's spans is current a row of its own.

An activation begins when OpenTelemetry attaches a context, and ends when it detaches it. Its row
becomes the current span, so launches and inner spans find it as they find any other. Nothing here
takes a lock: a generator's finaliser can detach in the middle of any of it.
"""

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from warpforge._capture import relations, spans
from warpforge._journal import current
from warpforge._journal.contexts import APPLICATION, LINK
from warpforge._journal.current import SPAN
from warpforge._journal.writer import Writer, encode_text

# Some programs attach and never detach. These bound what that costs.
MOST_OPEN, _DEEPEST = 16384, 4096
_TRACE_ID = slice(len(APPLICATION), len(APPLICATION) + 32)


@dataclass(slots=True, eq=False)
class Activation:
    key: Hashable  # What ends it; None if it began before the recording did.
    owner: object  # Kept alive, where `key` is its id.
    writer: Writer
    word: bytes | None  # The application's span; None for a context that has none.
    previous: "Activation | None"
    depth: int
    outer: int  # SPAN before it.
    outside: int  # SPAN outside all of the application's spans.
    inner: int = 0  # SPAN in it.
    row: int = 0  # The token of its row, while that is open.


INNERMOST: ContextVar[Activation | None] = ContextVar("warpforge_activation", default=None)
# In all threads and tasks, oldest first: a detach may come from any of them.
open_rows: OrderedDict[Hashable, Activation] = OrderedDict()
_adopted: list[Activation] = []


def _name(span: Any) -> bytes:
    if isinstance(name := getattr(span, "name", None), str):
        return encode_text(name)
    context = span.get_span_context()
    if context.is_remote:
        return b"remote span"
    return b"application span" if context.trace_flags & 1 else b"unsampled span"


def _begin_row(activation: Activation, span: Any, word: bytes) -> int:
    parent, previous = activation.outer, activation.previous
    # Another trace takes the place of this one. Nesting them would give a program that never
    # detaches a tree as deep as its number of requests.
    replaces = previous and previous.word and previous.word[_TRACE_ID] != word[_TRACE_ID]
    if previous and replaces and previous.inner == parent:
        parent = spans.surviving(activation.outside)
    links = (relations.word(LINK, link.context) for link in getattr(span, "links", ()))
    words = b" ".join([word, *filter(None, links)])
    return activation.writer.span_begin(parent, _name(span), None, words)


def begin(span: Any, key: Hashable, owner: object = None) -> None:
    """`span`, which may be the invalid one, has become current in this thread or task."""
    word, previous = relations.word(APPLICATION, span), INNERMOST.get()
    if word is None and previous is None:
        return
    if (writer := current.writer()) is None:
        return
    if previous and (previous.writer is not writer or previous.depth >= _DEEPEST):
        previous = None  # Of another recording or of the parent process, or never to be detached.
    outer = SPAN.get()
    depth, outside = (previous.depth + 1, previous.outside) if previous else (0, outer)
    activation = Activation(key, owner, writer, word, previous, depth, outer, outside)
    if word == (previous.word if previous else None):  # Only baggage or the like has changed.
        activation.inner = previous.inner if previous else outer
    elif word is None:
        activation.inner = spans.surviving(outside)
        _move(writer, activation.inner)
    else:
        activation.inner = activation.row = _begin_row(activation, span, word)
        SPAN.set(activation.row)
        if key is None:
            _adopted.append(activation)
        else:
            open_rows[key] = activation
    INNERMOST.set(activation)
    if len(open_rows) > MOST_OPEN:
        _end_row(open_rows.popitem(last=False)[1])


def _move(writer: Writer, token: int) -> None:
    SPAN.set(token)
    writer.span_end(0, token, None)  # Ends nothing, but tells the threads that work for this one.


def _end_row(activation: Activation | None) -> None:
    if activation and activation.row:
        row, activation.row = activation.row, 0
        activation.writer.span_end(row, SPAN.get(), None)


def _leave(activation: Activation) -> None:
    """Go back to what was current before it. Those inside it are left too, but keep their rows."""
    innermost, previous = INNERMOST.get(), activation.previous
    INNERMOST.set(previous)
    if innermost is activation and activation.word == (previous.word if previous else None):
        return
    SPAN.set(spans.surviving(activation.outer))
    if not activation.row:
        _move(activation.writer, SPAN.get())


def end(key: Hashable, *, here: bool) -> bool:
    """Ends an activation's row, and with `here` leaves it. False if this task was not in it.

    A task that has already left it, by an earlier detach of an outer one, stays where it is.
    OpenTelemetry would go back into that outer span, which has ended.
    """
    activation = INNERMOST.get() if here else None
    while activation and activation.key != key:
        activation = activation.previous
    if activation:
        _leave(activation)
    _end_row(open_rows.pop(key, None))
    return activation is not None


def is_in_adopted() -> bool:
    activation = INNERMOST.get()
    return activation is not None and activation.key is None


def adopt(span: Any) -> None:
    """Follow a span whose attach was not seen, in place of the last such one."""
    activation = INNERMOST.get()
    if activation and activation.key is None:
        if activation.word == relations.word(APPLICATION, span):
            return
        _leave(activation)
        _end_row(activation)
    begin(span, None)


def end_adopted() -> None:
    """The recording is ending, so their detach will not be seen either."""
    if is_in_adopted():
        INNERMOST.set(None)
    with contextlib.suppress(IndexError):
        while True:
            _end_row(_adopted.pop())
