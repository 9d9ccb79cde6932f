"""The journal's events, from `schemas/events.toml` and `profile_events.toml`.

Standard library only: the traced process and the collector's build both load this.
"""

import enum
import struct
import tomllib
from typing import Any, NamedTuple

from warpforge._resources import resource

_STRUCT_CODES = {"u8": "B", "u16": "H", "u32": "I", "u64": "Q", "i32": "i", "i64": "q"}
_STRUCT_CODES |= {"f64": "d", "text": "I"}


class Field(NamedTuple):
    name: str
    type: str
    code: str
    offset: int
    meaning: str


class Event(NamedTuple):
    name: str
    id: int
    stage: int
    doc: str
    fields: tuple[Field, ...]
    layout: struct.Struct


def _event(name: str, id: int, stage: int, doc: str, fields: list[list[str]]) -> Event:
    placed, offset = [], 0
    for field, kind, meaning in fields:
        code = "B" if kind in ENUMS else _STRUCT_CODES[kind]
        size = struct.calcsize(code)
        if offset % size:
            raise ValueError(f"{name}.{field} is not aligned: move it before the smaller fields")
        placed.append(Field(field, kind, code, offset, meaning))
        offset += size
    codes = "".join(field.code for field in placed)
    return Event(name, id, stage, doc, tuple(placed), struct.Struct(f"<{codes}{-offset % 8}x"))


def _load(name: str) -> dict[str, Any]:
    with open(resource("schemas", name), "rb") as file:
        return tomllib.load(file)


_SOURCE = _load("events.toml")

FORMAT: int = _SOURCE["format"]
ENUMS: dict[str, list[str]] = _SOURCE["enums"]
ENVIRONMENT: dict[str, list[str]] = _SOURCE["environment"]
KEPT_VARIABLES = [name for names in ENVIRONMENT.values() for name in names]
SECRET_SHAPES: list[tuple[str, int, int]] = _SOURCE["secrets"].pop("shapes")
SECRET_WORDS: dict[str, list[str]] = _SOURCE["secrets"]
_SPECS = _SOURCE["events"] | _load("profile_events.toml")["events"]
EVENTS = {name: _event(name, **spec) for name, spec in _SPECS.items()}
EVENTS_BY_ID = {event.id: event for event in EVENTS.values()}


class Stated(enum.IntFlag):
    """The bits of the field `stated`."""

    IMPORTED = 1
    DURATION = 2
    STREAM = 4
    SIZE = STATIC_SHARED = 8
    DYNAMIC_SHARED = 16


UNKNOWN_ORDINAL = UNKNOWN_SHARED = 0xFFFFFFFF


def code(enum: str, value: str) -> int:
    """The byte that stands for `value`."""
    return ENUMS[enum].index(value)
