"""Vortex's counters, from `schemas/vortex_counters.toml`."""

import tomllib
from typing import NamedTuple

from warpforge._resources import resource


class VortexCounter(NamedTuple):
    slot: int
    unit: str
    meaning: str
    group: str | None = None
    needs: str | None = None
    since: str | None = None
    not_on: tuple[str, ...] = ()


def is_shared(name: str) -> bool:
    """Whether several cores report the same unit's count under this name."""
    return name.startswith(("socket.", "cluster.", "chip."))


with open(resource("schemas", "vortex_counters.toml"), "rb") as _file:
    _SOURCE = tomllib.load(_file)

WITNESSES: dict[str, list[str]] = _SOURCE["witnesses"]
VORTEX_COUNTERS = {name: VortexCounter(**spec) for name, spec in _SOURCE["counters"].items()}
