"""The attributes of a span or an event, as JSON, whatever their values are."""

import functools
from collections.abc import Callable
from typing import Any, cast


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


def as_json(attributes: dict[str, object]) -> bytes:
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
