"""The tables of a trace, from `schemas/tables.toml`, and its views, from `schemas/views/`."""

import functools
import os
import tomllib
from typing import NamedTuple

from warpforge._resources import resource


class Column(NamedTuple):
    name: str
    type: str
    unit: str
    meaning: str


class Table(NamedTuple):
    name: str
    doc: str
    columns: tuple[Column, ...]


class View(NamedTuple):
    name: str
    doc: str
    query: str


with open(resource("schemas", "tables.toml"), "rb") as _file:
    _SOURCE = tomllib.load(_file)

PROJECTION: int = _SOURCE["projection"]
LOSS_REASONS: dict[str, str] = _SOURCE["losses"]
TABLES = {
    name: Table(name, spec["doc"], tuple(Column(*column) for column in spec["columns"]))
    for name, spec in _SOURCE["tables"].items()
}


@functools.cache
def views() -> tuple[View, ...]:
    """In the order to create them. A file is NN_name.sql, and its opening comment documents it."""
    found = []
    for file_name in sorted(os.listdir(resource("schemas", "views"))):
        with open(resource("schemas", "views", file_name), encoding="utf-8") as file:
            comment, _, query = file.read().partition("\n\n")
        doc = "\n".join(line.removeprefix("--").removeprefix(" ") for line in comment.splitlines())
        found.append(View(file_name.partition("_")[2].removesuffix(".sql"), doc, query))
    return tuple(found)
