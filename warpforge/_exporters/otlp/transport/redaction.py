"""Makes another party's text safe to print: one short line, with none of our secrets in it."""

import base64
import contextlib
import itertools
import re
from urllib.parse import quote, unquote

from warpforge._exporters.otlp.transport.settings import Destination, basic_auth

_SHOWN_CHARACTERS = 240
_READ_CHARACTERS = 4096
# A server may echo a secret cut short, escaped or in another case, so each such piece is hidden.
_PIECE_CHARACTERS = 6
# A value as short as the 0 of `tenant=0` is hidden only where it stands alone.
_WORD_CHARACTERS = 3


def redact(text: str, destination: Destination) -> str:
    text = _one_line(text[:_READ_CHARACTERS])
    hidden: set[int] = set()
    for pattern in {pattern for secret in _secrets(destination) for pattern in _patterns(secret)}:
        for match in re.finditer(f"(?=({pattern}))", text, re.IGNORECASE):
            hidden.update(range(*match.span(1)))
    runs = itertools.groupby(range(len(text)), hidden.__contains__)
    text = "".join("***" if hide else "".join(text[at] for at in run) for hide, run in runs)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _one_line(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def _patterns(secret: str) -> list[str]:
    if len(secret) <= _WORD_CHARACTERS:
        return [rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"]
    starts = range(max(len(secret) - _PIECE_CHARACTERS, 0) + 1)
    return [re.escape(secret[start : start + _PIECE_CHARACTERS]) for start in starts]


def _secrets(destination: Destination) -> set[str]:
    values = [value for _, value in destination.headers]
    if destination.proxy and destination.proxy.credentials:
        values.append(basic_auth(destination.proxy.credentials.encode()))
    secrets = {pair.split("=", 1)[-1] for pair in destination.query.split("&")}
    for value in values:
        scheme, _, token = value.partition(" ")
        secrets.add(value)
        if scheme.lower() == "basic":
            with contextlib.suppress(ValueError):
                secrets.update(base64.b64decode(token).decode(errors="replace").split(":", 1))
    spellings = {each for one in secrets for each in (one, unquote(one), quote(one, safe=""))}
    return {word for spelling in spellings for word in _one_line(spelling).split()}
