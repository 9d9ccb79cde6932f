"""`warpforge.span`."""

import functools
import sys
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from warpforge._errors import WarpForgeError
from warpforge._journal import current
from warpforge._journal.current import SPAN

if TYPE_CHECKING:
    from warpforge._journal.writer import Writer

Function = TypeVar("Function", bound=Callable[..., Any])
# Spans that ended while one inside them was open, and what to return to instead.
_closed_from_outside: dict[int, int] = {}


def _describe(value: object) -> object:
    """JSON for what has none. A tensor is not read, as that would wait for the GPU."""
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return cast("Any", value).item()
    if hasattr(value, "shape"):
        return f"{type(value).__name__}{tuple(value.shape)}"
    return str(value)


@functools.cache
def _encoder() -> Callable[[object], str]:
    import json
    import json.encoder

    make = getattr(json.encoder, "c_make_encoder", None)
    if make is None:
        return json.JSONEncoder(default=_describe, allow_nan=False).encode
    # JSONEncoder.encode builds one of these for every call, which would double a span's cost.
    quote = json.encoder.encode_basestring
    encode = make(None, _describe, quote, None, ": ", ", ", False, False, False)
    return lambda value: "".join(encode(value, 0))


def _as_json(attributes: dict[str, object]) -> bytes:
    try:
        text = _encoder()(attributes)
    except Exception:  # NaN, a cycle, a __str__ that raises: none of them may reach the program.
        text = _encoder()({key: _plain(value) for key, value in attributes.items()})
    return text.encode("utf-8", "backslashreplace")


def _plain(value: object) -> object:
    try:
        _encoder()(value)
    except Exception:
        try:
            return str(value)
        except Exception:
            return f"<{type(value).__name__}>"
    return value


def _application_ids(otel: Any) -> bytes | None:
    try:
        context = otel.get_current_span().get_span_context()
        return b"%032x%016x" % (context.trace_id, context.span_id) if context.span_id else None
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
                _as_json(self._attributes) if self._attributes else None,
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

    def __call__(self, function: Function) -> Function:
        """Put each call of `function` in a span; for a generator, each resumption."""
        import inspect

        name, attributes = self._name, self._attributes
        if callable(name):
            raise WarpForgeError('a span needs a name: write @warpforge.span("name")')
        if inspect.isasyncgenfunction(function):
            raise WarpForgeError(
                f"span {name!r} cannot decorate an async generator: use `with` inside it"
            )

        def call(*args: Any, **kwargs: Any) -> Any:
            with span(name, **attributes):
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with span(name, **attributes):
                return await function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with span(name, **attributes):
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
    methods: Any = Span
    methods.__exit__ = Span._end if on else "".format
    methods.__enter__ = Span._begin if on else _RETURNS_NONE


switch(on=False)
