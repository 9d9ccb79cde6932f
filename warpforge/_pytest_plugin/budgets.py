"""The `warpforge` marker, and the verdict on a test that has it."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from warpforge._analysis.quantities import counted, duration
from warpforge._errors import WarpForgeError
from warpforge._pytest_plugin.section import printable
from warpforge._pytest_plugin.usage import Usage

_UNITS_NS = {"ns": 1, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9, "min": 60e9}
_TIME = re.compile(rf" *([0-9]{{1,18}}(?:\.[0-9]*)?|\.[0-9]+) *({'|'.join(_UNITS_NS)}) *")
_EXAMPLE = 'write @pytest.mark.warpforge(gpu_time="5ms", kernels=100), with either or both'


class Verdict(NamedTuple):
    word: str  # `kept`, `broken` or `not judged`.
    failure: str | None = None


@dataclass(frozen=True)
class Budget:
    gpu_ns: int | None
    kernels: int | None
    cycles: int | None = None

    def __str__(self) -> str:
        time = [] if self.gpu_ns is None else [duration(self.gpu_ns)]
        counts = ((self.cycles, "cycle"), (self.kernels, "kernel"))
        return ", ".join(time + [counted(n, noun) for n, noun in counts if n is not None])

    def judge(self, usage: Usage) -> Verdict:
        """What was lost can only add to what was seen, so it never excuses an excess."""
        excesses = []
        if self.gpu_ns is not None and (usage.gpu_ns or 0) > self.gpu_ns:
            used, allowed = duration(usage.gpu_ns), duration(self.gpu_ns)
            if used == allowed:
                used, allowed = f"{usage.gpu_ns:,} ns", f"{self.gpu_ns:,} ns"
            excesses.append(f"{used} of GPU time, over {allowed}")
        if self.kernels is not None and usage.kernels > self.kernels:
            excesses.append(f"{counted(usage.kernels, 'kernel')}, over {self.kernels:,}")
        if self.cycles is not None and (usage.cycles or 0) > self.cycles:
            excesses.append(f"{counted(usage.cycles or 0, 'cycle')}, over {self.cycles:,}")
        if excesses:
            costs = [(name, count, duration(gpu_ns)) for name, count, gpu_ns in usage.heaviest]
            if usage.most_cycles and (self.cycles is not None or usage.gpu_ns is None):
                costs = [(name, count, f"{n:,}") for name, count, n in usage.most_cycles]
            lines = [f"GPU budget broken: {'; '.join(excesses)}"]
            lines += [f"{cost:>10}  {n:>7,} × {printable(name or '?')}" for name, n, cost in costs]
            return Verdict("broken", "\n".join(lines))
        doubts = list(usage.doubts)
        if self.gpu_ns is not None and usage.untimed:
            doubts.append(f"{usage.untimed:,} of its kernels and copies have no usable time")
        if self.gpu_ns is not None and usage.simulated and usage.gpu_ns is None:
            doubts.append("its kernels were simulated, and have no GPU time: give cycles=N")
        elif self.gpu_ns is not None and usage.simulated and self.cycles is None:
            doubts.append(f"{usage.simulated:,} of its kernels were simulated: give cycles=N too")
        if self.cycles is not None and usage.uncounted and self.gpu_ns is None:
            doubts.append(f"{usage.uncounted:,} of its kernels have no cycles, as only Vortex's do")
        limits = (self.gpu_ns, self.kernels, self.cycles)
        if not (doubts or usage.kernels or usage.copies or 0 in limits):
            doubts.append("no GPU work was recorded in this test; if none is meant, give kernels=0")
        return not_judged("; ".join(doubts)) if doubts else Verdict("kept")


def not_judged(reason: str) -> Verdict:
    return Verdict("not judged", f"GPU budget cannot be judged: {printable(reason)}")


def _nanoseconds(value: object) -> int | None:
    if value is None:
        return None
    if not (match := _TIME.fullmatch(value) if isinstance(value, str) else None):
        raise WarpForgeError(
            f'gpu_time is {value!r}: give a number and a unit (ns, us, ms, s, min), such as "5ms"'
        )
    return round(float(match[1]) * _UNITS_NS[match[2]])


def _whole(value: object, name: str) -> int | None:
    if value is not None and (type(value) is not int or value < 0):
        raise WarpForgeError(f"{name} is {value!r}: give a whole number, 0 or more")
    return value


def budget_of(item: pytest.Item) -> Budget | None:
    """Each limit comes from the closest marker that names it, and None there lifts it."""
    limits: dict[str, object] = {}
    for marker in reversed(list(item.iter_markers("warpforge"))):
        if marker.args:
            raise WarpForgeError(f"{marker.args[0]!r} has no keyword: {_EXAMPLE}")
        if unknown := sorted(marker.kwargs.keys() - {"gpu_time", "kernels", "cycles"}):
            raise WarpForgeError(f"there is no limit {unknown[0]!r}: {_EXAMPLE}")
        if not marker.kwargs:
            raise WarpForgeError(f"it sets no limit: {_EXAMPLE}")
        limits.update(marker.kwargs)
    gpu_ns = _nanoseconds(limits.get("gpu_time"))
    budget = Budget(gpu_ns, *(_whole(limits.get(name), name) for name in ("kernels", "cycles")))
    return None if budget == Budget(None, None) else budget
