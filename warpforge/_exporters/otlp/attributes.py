"""The attribute map, and Python values as OpenTelemetry attributes."""

import functools
import json
import tomllib
from collections.abc import Mapping
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue

from warpforge._resources import resource

# These keep any one span or log record far below the size of a request.
MOST_CHARACTERS, _MOST_BYTES = 32_000, 300_000

with open(resource("exporters", "otlp_attributes.toml"), "rb") as _file:
    MAP: dict[str, dict[str, Any]] = tomllib.load(_file)


def text(value: str, limit: int = MOST_CHARACTERS) -> str:
    """Valid UTF-8, as protobuf demands, and visibly cut if it is too long."""
    if len(value) > limit:
        value = value[:limit] + "…"
    return value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()


def any_value(value: object) -> AnyValue:
    """What is nested stays JSON, which every backend can show."""
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    if isinstance(value, list) and {*map(type, value)} in ({bool}, {int}, {float}, {str}):
        return AnyValue(array_value=ArrayValue(values=map(any_value, value)))
    as_text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return AnyValue(string_value=text(as_text))


def _key_value(key: str, value: object) -> KeyValue:
    return KeyValue(key=text(key, 1000), value=any_value(value))


# Most recur from span to span. A message copies what it is given, so they can be shared.
_usual_key_value = functools.lru_cache(1024, typed=True)(_key_value)


def key_values(attributes: Mapping[str, object]) -> list[KeyValue]:
    return [
        (_usual_key_value if isinstance(value, int | str) else _key_value)(key, value)
        for key, value in attributes.items()
        if value is not None
    ]


def mapped(section: str, row: Mapping[str, object]) -> dict[str, object]:
    """The attributes that one section of the map makes of a row."""
    return {key: row[name] for key, name in MAP[section].items() if row.get(name) is not None}


def with_users(ours: Mapping[str, object], stored: str | None) -> tuple[list[KeyValue], int]:
    """A user's stored JSON object beside our attributes, and how many of theirs found no room."""
    if not stored:
        return key_values(ours), 0
    try:
        theirs = json.loads(stored)
        pairs = key_values({key: value for key, value in theirs.items() if key not in ours})
    except (ValueError, AttributeError, RecursionError):
        pairs = key_values({"warpforge.attributes": stored})
    kept, room = [], _MOST_BYTES
    for pair in pairs:
        if (size := pair.ByteSize()) <= room:
            kept.append(pair)
            room -= size
    return kept + key_values(ours), len(pairs) - len(kept)
