"""`warpforge.SpanProcessor`. Importing this imports OpenTelemetry.

The SDK tells a processor nothing of unsampled spans, and that a span has started does not mean that
it is current. So this follows the runtime context, through which every activation passes.
"""

import threading
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import get_current_span

from warpforge import _diagnostics
from warpforge._capture import activations, membership, relations
from warpforge._capture.activations import INNERMOST, open_rows
from warpforge._errors import warn

# Those that have not been shut down. With none, the wrappers only end the rows that are open.
_processors: list["SpanProcessor"] = []
_installing = threading.Lock()
_follows_activation: bool | None = None


def _report(error: Exception) -> None:
    _diagnostics.debug("an application span was not followed", error=error)


def _detached(token: object, *, here: bool) -> None:
    try:
        if not activations.end(id(token), here=here) and here and activations.is_in_adopted():
            activations.adopt(get_current_span())
    except Exception as error:
        _report(error)


def _wrap(runtime: Any) -> None:
    """The object stays the same one, and its tokens and errors reach the application unchanged."""
    real_attach, real_detach = runtime.attach, runtime.detach

    def attach(context: Any) -> Any:
        token = real_attach(context)
        if membership.active and _processors:
            try:
                activations.begin(get_current_span(context), id(token), token)
            except Exception as error:
                _report(error)
        return token

    def detach(token: Any) -> None:
        here = False  # It fails in any `contextvars.Context` but the one that attached.
        try:
            real_detach(token)
            here = True
        finally:
            if open_rows or INNERMOST.get():
                _detached(token, here=here)

    runtime.detach = detach
    runtime.attach = attach


def _follow_recording(starting: bool) -> None:
    try:
        if not starting:
            activations.end_adopted()
        elif _processors:
            activations.adopt(get_current_span())
    except Exception as error:
        _report(error)


def _install() -> bool:
    try:
        _wrap(otel_context._RUNTIME_CONTEXT)
    except (AttributeError, TypeError):
        warn(
            "this version of OpenTelemetry does not show which span is current, so kernels go to "
            "the span that started last, and unsampled spans are not seen: upgrade WarpForge"
        )
        return False
    membership.listeners.append(_follow_recording)
    return True


class SpanProcessor(sdk.SpanProcessor):
    """Makes GPU work a child of the application's OpenTelemetry span that launched it.

    Add one with `provider.add_span_processor(warpforge.SpanProcessor())`. It changes none of the
    application's spans, and with no recording it does nothing.
    """

    __module__ = "warpforge"

    def __init__(self) -> None:
        global _follows_activation
        with _installing:
            if _follows_activation is None:
                _follows_activation = _install()
        _processors.append(self)

    def on_start(self, span: sdk.Span, parent_context: otel_context.Context | None = None) -> None:
        if not _follows_activation and membership.active and self in _processors:
            try:
                if (key := relations.word("", span)) not in open_rows:  # Another may have seen it.
                    activations.begin(span, key)
            except Exception as error:
                _report(error)

    def on_end(self, span: sdk.ReadableSpan) -> None:
        if not _follows_activation:
            try:
                activations.end(relations.word("", span), here=True)
            except Exception as error:
                _report(error)

    def shutdown(self) -> None:
        if self in _processors:
            _processors.remove(self)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """Each row is in the journal as soon as it is made."""
        return True
