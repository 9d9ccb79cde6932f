"""What a user can choose about an OTLP export. Importing this is quick."""

import dataclasses
import os
import shlex
from dataclasses import dataclass, field

from warpforge._errors import WarpForgeError
from warpforge._exporters.otlp.transport import settings
from warpforge._exporters.otlp.transport.settings import Destination, Signal
from warpforge._journal.upkeep import Upkeep

DEFAULT_BUDGET = 2000
_BUDGET_VARIABLE = "WARPFORGE_SPAN_BUDGET"
ALL = "all"


def endpoint_of(destinations: dict[Signal, Destination]) -> str:
    """For messages and bookmarks. It has no secret in it."""
    signal, first = next(iter(destinations.items()))
    return first.label.removesuffix(f"/v1/{signal}")


def time_text(time_ns: int) -> str:
    """Exact, and as a user would type it."""
    for unit, size_ns in (("s", 10**9), ("ms", 10**6), ("us", 10**3)):
        if not time_ns % size_ns:
            return f"{time_ns // size_ns}{unit}"
    return f"{time_ns // 1000}.{time_ns % 1000:03d}us"


@dataclass(frozen=True)
class Options:
    endpoint: str | None = field(default=None, repr=False)  # None leaves it to the variables.
    protocol: str | None = None
    given_budget: str | None = None  # A number, or "all".
    afresh: bool = False
    skip_refused: bool = False
    slow_ns: int | None = None  # Only spans that last longer are sent, and what is in them.

    def following(self, upkeep: Upkeep) -> "Options":
        """For the export that belongs to a recording."""
        if not (upkeep.exports_only_slow and upkeep.slow_span_s):
            return self
        return dataclasses.replace(self, slow_ns=round(upkeep.slow_span_s * 1e9))

    def destinations(self) -> dict[Signal, Destination]:
        """Empty if the environment has switched export off. It checks all the options."""
        _ = self.budget
        found = settings.destinations(self.endpoint, self.protocol)
        named = {s for s in found if os.environ.get(f"OTEL_EXPORTER_OTLP_{s.upper()}_ENDPOINT")}
        if named and not (self.endpoint or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")):
            return {signal: found[signal] for signal in found if signal in named}
        return found

    @property
    def _asked(self) -> str:
        return self.given_budget or os.environ.get(_BUDGET_VARIABLE, "").strip()

    @property
    def budget(self) -> int | None:
        """None for every kernel."""
        asked = self._asked or str(DEFAULT_BUDGET)
        if asked != ALL and not (asked.isascii() and asked.isdigit() and len(asked) < 16):
            raise WarpForgeError(f"the span budget is {asked!r}: it must be a number, or {ALL}")
        return None if asked == ALL else int(asked)

    def differs_from(self, budget: int | None, slow_ns: int | None) -> bool:
        """What an export does not ask for, it takes over from the one that it resumes."""
        return (bool(self._asked) and self.budget != budget) or self.slow_ns not in (None, slow_ns)

    def resume_command(self, trace: str, label: str) -> str:
        """`label` is the endpoint with no secret in it, and so no use if that had one."""
        label = "URL" if {"@", "?"} & {*(self.endpoint or "")} else label
        words = ["warpforge", "export", trace, "--to", "otlp"]
        words += ["--endpoint", label] if self.endpoint else []
        words += ["--protocol", self.protocol] if self.protocol else []
        if self._asked:
            words += ["--detail", ALL] if self.budget is None else ["--span-budget", self._asked]
        if self.slow_ns:
            words += ["--only-slow", "--slow-span", time_text(self.slow_ns)]
        return shlex.join(words)
