"""What a user can choose about an OTLP export. Importing this is quick."""

import os
import shlex
from dataclasses import dataclass, field

from warpforge._errors import WarpForgeError
from warpforge._exporters.otlp.transport import settings
from warpforge._exporters.otlp.transport.settings import Destination, Signal

DEFAULT_BUDGET = 2000
_BUDGET_VARIABLE = "WARPFORGE_SPAN_BUDGET"
ALL = "all"


def endpoint_of(destinations: dict[Signal, Destination]) -> str:
    """For messages and bookmarks. It has no secret in it."""
    signal, first = next(iter(destinations.items()))
    return first.label.removesuffix(f"/v1/{signal}")


@dataclass(frozen=True)
class Options:
    endpoint: str | None = field(default=None, repr=False)  # None leaves it to the variables.
    protocol: str | None = None
    given_budget: str | None = None  # A number, or "all".
    afresh: bool = False
    skip_refused: bool = False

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

    def differs_from(self, budget: int | None) -> bool:
        """An export that asks for no budget takes over that of the one that it resumes."""
        return bool(self._asked) and self.budget != budget

    def resume_command(self, trace: str, label: str) -> str:
        """`label` is the endpoint with no secret in it, and so no use if that had one."""
        label = "URL" if {"@", "?"} & {*(self.endpoint or "")} else label
        words = ["warpforge", "export", trace, "--to", "otlp"]
        words += ["--endpoint", label] if self.endpoint else []
        words += ["--protocol", self.protocol] if self.protocol else []
        if self._asked:
            words += ["--detail", ALL] if self.budget is None else ["--span-budget", self._asked]
        return shlex.join(words)
