"""`warpforge.span`."""

import functools
import sys
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from warpforge._capture import relations
from warpforge._capture.attributes import as_json
from warpforge._errors import WarpForgeError
from warpforge._journal import current
from warpforge._journal.current import SPAN

if TYPE_CHECKING:
    from warpforge._journal.writer import Writer

Function = TypeVar("Function", bound=Callable[..., Any])
# Spans that ended while one inside them was open, and what to return to instead.
_closed_from_outside: dict[int, int] = {}


def surviving(token: int) -> int:
    """`token`; or, if it ended while a span inside it was open, what was around it."""
    while (outer := _closed_from_outside.get(token)) is not None and outer < token:
        token = outer
    return token


def _application_ids(otel: Any) -> bytes | None:
    try:
        context = otel.get_current_span().get_span_context()
        if not context.span_id:
            return None
        return b"%032x%016x0%d" % (context.trace_id, context.span_id, context.trace_flags & 1)
    except Exception:  # It may be only half imported.
        return None


class Span:
    """What `span` returns."""

    __slots__ = ("_attributes", "_name", "_open")
    _name: str
    _attributes: dict[str, object]
    _open: "tuple[Writer, int, int, Any] | None"

    if TYPE_CHECKING:  # `switch` sets these.

        def __enter__(self) -> None: ...

        def __exit__(self, kind: type[BaseException] | None, *details: object) -> None: ...

    def _begin(self) -> None:
        if writer := current.writer():
            otel, outer = sys.modules.get("opentelemetry.trace"), SPAN.get()
            token = writer.span_begin(
                outer,
                str(self._name).encode("utf-8", "backslashreplace"),
                as_json(self._attributes) if self._attributes else None,
                _application_ids(otel) if otel else None,
            )
            SPAN.set(token)
            self._open = (writer, token, outer, self._open)

    def _end(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        if self._open is not None:
            writer, token, outer, self._open = self._open
            # A generator can be closed from another span, or another task, which stays as it is.
            inner = SPAN.get()
            if inner == token:
                while outer in _closed_from_outside:
                    outer = _closed_from_outside.pop(outer, 0)
                SPAN.set(inner := outer)
            else:
                if len(_closed_from_outside) > 4096:  # Those of other tasks are never asked for.
                    _closed_from_outside.clear()
                _closed_from_outside[token] = outer
            failed = kind is not None and not issubclass(kind, (GeneratorExit, StopIteration))
            writer.span_end(token, inner, kind.__name__.encode() if kind and failed else None)

    def _again(self) -> "Span":
        """One like it, which is not open."""
        made = Span()
        made._name, made._attributes, made._open = self._name, self._attributes, None
        return made

    def child_of(self, parent: object) -> "Span":
        """A span like this one, whose parent in exported traces is `parent`.

        That is a `traceparent` header, a mapping that holds one, or an OpenTelemetry `SpanContext`,
        `Span` or `Context`. None, or anything else that is no valid context, is skipped.
        """
        return _RelatedSpan(self, parent, [])

    def linked_to(self, contexts: object) -> "Span":
        """A span like this one, also linked to a context or to each of an iterable of them.

        A batch is linked to the requests that it serves. Contexts are as for `child_of`.
        """
        return _RelatedSpan(self, None, relations.each(contexts))

    def __call__(self, function: Function) -> Function:
        """Put each call of `function` in a span; for a generator, each resumption."""
        import inspect

        name, again = self._name, self._again
        if callable(name):
            raise WarpForgeError('a span needs a name: write @warpforge.span("name")')
        if inspect.isasyncgenfunction(function):
            raise WarpForgeError(
                f"span {name!r} cannot decorate an async generator: use `with` inside it"
            )

        def call(*args: Any, **kwargs: Any) -> Any:
            with again():
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with again():
                return await function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with again():
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(function):
            wrapper = call_async
        elif inspect.isgeneratorfunction(function):
            wrapper = generate
        return cast("Function", functools.wraps(function)(wrapper))


class _RelatedSpan(Span):
    """A class of its own, so that a plain span pays nothing for it."""

    __slots__ = ("_links", "_parents", "_words")
    _parents: list[object]
    _links: list[object]
    _words: list[bytes]  # Made when first needed, and shared by the calls of a decorated function.

    def __init__(self, base: Span, parent: object, links: list[object]) -> None:
        self._name, self._attributes, self._open = base._name, base._attributes, None
        self._parents, self._links, self._words = [parent], links, []
        if isinstance(base, _RelatedSpan):
            self._parents, self._links = [parent, *base._parents], base._links + links

    def _again(self) -> Span:
        made = _RelatedSpan.__new__(_RelatedSpan)
        made._name, made._attributes, made._open = self._name, self._attributes, None
        made._parents, made._links, made._words = self._parents, self._links, self._words
        return made

    def _relations(self) -> bytes:
        if not self._words:
            self._words.append(relations.words(self._parents, self._links))
        return self._words[0]

    def _begin(self) -> None:
        if writer := current.writer():
            otel, outer = sys.modules.get("opentelemetry.trace"), SPAN.get()
            words = filter(None, (otel and _application_ids(otel), self._relations()))
            token = writer.span_begin(
                outer,
                str(self._name).encode("utf-8", "backslashreplace"),
                as_json(self._attributes) if self._attributes else None,
                b" ".join(words) or None,
            )
            SPAN.set(token)
            self._open = (writer, token, outer, self._open)


def span(name: str, /, **attributes: object) -> Span:
    """A named range of host time, which owns the GPU work launched inside it.

    Use it as a context manager or as a decorator. Spans nest separately in each thread and each
    asyncio task. With no recording, it does nothing.
    """
    made = Span()
    made._name, made._attributes, made._open = name, attributes, None
    return made


# It takes any arguments, as `ExitStack` passes the span and `with` does not.
_RETURNS_NONE = cast("Any", ()).__init__


def switch(*, on: bool) -> None:
    """With no recording, a span's methods are built-in functions that do nothing.

    That halves its cost. `with` fetches both methods on entry, so a span that is open across a
    switch still gets a matching pair.
    """
    for kind in (Span, _RelatedSpan):
        methods: Any = kind
        methods.__exit__ = kind._end if on else "".format
        methods.__enter__ = kind._begin if on else _RETURNS_NONE


switch(on=False)
