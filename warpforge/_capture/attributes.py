"""The attributes of a span or an event, as JSON, whatever their values are."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, cast

_Encode = Callable[[object, int], Iterable[str]]
_SCALARS = (str, int, float, type(None))
_DEEPEST = 64
# The containers that are being encoded. Threads share it: a clash only sends one the slow way.
_markers: dict[int, object] = {}
_quick: _Encode | None = None  # The first of `encoders()`, without the cost of the call.


def _describe(value: object) -> object:
    """JSON for what has none. A tensor is not read, as that would wait for the GPU."""
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return cast("Any", value).item()
    if hasattr(value, "shape"):
        return f"{type(value).__name__}{tuple(value.shape)}"
    return str(value)


@functools.cache
def encoders() -> tuple[_Encode, _Encode]:
    """One that refuses a cycle, and one for values that have none."""
    global _quick
    import json.encoder

    make = getattr(json.encoder, "c_make_encoder", None)
    if make is None:
        encode = json.JSONEncoder(default=_describe, allow_nan=False).encode
        return (lambda value, _: [encode(value)],) * 2
    # JSONEncoder.encode builds one of these for every call, which would double a span's cost.
    options = (_describe, json.encoder.encode_basestring, None, ": ", ", ", False, False, False)
    _quick = checking = make(_markers, *options)
    return checking, make(None, *options)


def _scalar(value: object) -> object:
    try:
        if not isinstance(value, _SCALARS):
            value = _describe(value)
        if isinstance(value, _SCALARS):
            with contextlib.suppress(ValueError):  # NaN and the infinities.
                encoders()[1](value, 0)
                return value
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _plain(value: object, entered: set[int], depth: int) -> tuple[object, bool]:
    """A copy that JSON can hold, and whether it is whole.

    A container that was cut stays in `entered`, so that a web of cycles is walked only once.
    """
    if not isinstance(value, dict | list | tuple):
        return _scalar(value), True
    if id(value) in entered or depth > _DEEPEST:
        return f"<{type(value).__name__}>", False
    entered.add(id(value))
    pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
    copy, whole = {}, True
    for key, item in pairs:
        copy[_scalar(key)], is_whole = _plain(item, entered, depth + 1)
        whole &= is_whole
    if whole:
        entered.remove(id(value))
    return copy if isinstance(value, dict) else list(copy.values()), whole


def as_json(attributes: dict[str, object]) -> bytes | None:
    """None if even a plain copy cannot be made: the row then goes without."""
    try:
        return "".join((_quick or encoders()[0])(attributes, 0)).encode()
    except Exception:  # NaN, a cycle, a __str__ that raises: none of them may reach the program.
        _markers.clear()
    try:
        text = "".join(encoders()[1](_plain(attributes, set(), 0)[0], 0))
    except Exception:
        return None
    return text.encode("utf-8", "backslashreplace")
