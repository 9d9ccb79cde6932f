"""What keeps a long recording cheap, bounded and safe: its sampling, its ring and its upload.

The recording that makes a trace stores these in it, so that every rank, projector and exporter
follows the same ones.
"""

import dataclasses
import json
import math
import os
import re
import time
from dataclasses import dataclass
from typing import Any

from warpforge._errors import WarpForgeError
from warpforge._journal import claims, control
from warpforge._journal.atomic import write_atomically
from warpforge._journal.layout import TraceFolder

DEFAULT_WINDOW_S = 1.0
LEAST_SIZE_BYTES = 32_000_000
_FILE = "upkeep.json"
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
_BYTES |= {"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40}
_BYTES |= {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_LONGEST_S = 3650 * 86400

Amount = str | float | None


def _amount(given: object, units: dict[str, Any]) -> float:
    """A number is in the base unit. NaN if it cannot be read."""
    if isinstance(given, int | float) and not isinstance(given, bool):
        return given if abs(given) < 1 << 63 else math.nan
    pattern = r"\s*([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})\s*(\S*)\s*"
    found = re.fullmatch(pattern, given.lower()) if isinstance(given, str) else None
    return float(found[1]) * units.get(found[2], math.nan) if found else math.nan


def seconds(name: str, given: object, least_s: float = 1e-6) -> float:
    value = _amount(given, _SECONDS | {"": 1})
    if not least_s <= value <= _LONGEST_S:
        raise WarpForgeError(
            f"{name} is {given!r}: give a time such as 500ms, 30s, 10min or 2d, "
            f"of at least {least_s:g} s"
        )
    return value


def _size_bytes(name: str, given: object) -> int:
    value = _amount(given, _BYTES | {"": 1})
    if not LEAST_SIZE_BYTES <= value < 1 << 62:
        raise WarpForgeError(
            f"{name} is {given!r}: give a size such as 500MB or 2GiB, "
            f"of at least {LEAST_SIZE_BYTES // 10**6}MB"
        )
    return int(value)


def _share(name: str, given: object) -> float:
    value = _amount(given, {"%": 0.01, "": 1})
    if not 1e-5 <= value <= 1:
        raise WarpForgeError(f"{name} is {given!r}: give a share from 0.001% to 100%, such as 2%")
    return value


@dataclass(frozen=True, kw_only=True)
class Upkeep:
    sample: float | None = None  # The share of the time that is in windows. Never 1.
    window_s: float | None = None  # If none is given, they grow as the run ages.
    starts_paused: bool = False
    max_size_bytes: int | None = None
    max_age_s: float | None = None
    slow_span_s: float | None = None
    exports_only_slow: bool = False
    upload: str | None = None

    @property
    def is_ring(self) -> bool:
        return bool(self.max_size_bytes or self.max_age_s)

    def save(self, trace: TraceFolder) -> None:
        if self != Upkeep():
            text = json.dumps(dataclasses.asdict(self)) + "\n"
            write_atomically(os.path.join(trace.journal, _FILE), text.encode(), durable=False)
        # Writers cut their segments small enough for the ring to drop a little at a time.
        if self.max_size_bytes:
            size_bytes = min(max(self.max_size_bytes // 128, 256 << 10), 4 << 20) & ~0xFFFF
            claims.propose_value(trace, "segment-bytes", size_bytes)
        if self.max_age_s:
            age_s = min(max(self.max_age_s / 8, 0.25), 30)
            claims.propose_value(trace, "segment-age-ns", round(age_s * 1e9))
        control.write(trace, self.order(1, paused=self.starts_paused))

    def order(self, serial: int, *, paused: bool) -> control.Control:
        """For sampling that begins now."""
        if not self.sample:
            return control.Control(serial, paused, 0, 0)
        window_ns = round((self.window_s or DEFAULT_WINDOW_S) * 1e9)
        grows_from_ns = 0 if self.window_s else time.time_ns()
        period_ns = round(window_ns / self.sample)
        # Or a ring would in time be shorter than a gap, and mostly hold no GPU work.
        most_ns = round((self.max_age_s or 0) * 1e9 / 4)
        return control.Control(serial, paused, window_ns, period_ns, grows_from_ns, most_ns)

    @classmethod
    def load(cls, trace: TraceFolder) -> "Upkeep":
        """The defaults if there are none, or if they cannot be read.

        Anyone may have written them. Only a process that records into the trace may act on them.
        """
        try:
            with open(os.path.join(trace.journal, _FILE), "rb") as file:
                stored = json.loads(file.read(1 << 16))
            return from_options(
                sample=stored["sample"],
                sample_window=stored["window_s"] if stored["sample"] else None,
                paused=stored["starts_paused"],
                max_size=stored["max_size_bytes"],
                max_age=stored["max_age_s"],
                slow_span=stored["slow_span_s"],
                only_slow=stored["exports_only_slow"],
                upload=stored["upload"],
            )
        except (OSError, ValueError, TypeError, KeyError, RecursionError, WarpForgeError):
            return cls()


def from_options(
    *,
    sample: Amount = None,
    sample_window: Amount = None,
    paused: bool = False,
    max_size: Amount = None,
    max_age: Amount = None,
    slow_span: Amount = None,
    only_slow: bool = False,
    upload: str | None = None,
    as_flags: bool = False,
) -> Upkeep:
    """From the keywords of `trace()`. With `as_flags`, an error names the options of `run`."""

    def name(keyword: str) -> str:
        return f"--{keyword.replace('_', '-')}" if as_flags else keyword

    def time_s(keyword: str, given: Amount, least_s: float) -> float | None:
        return None if given is None else seconds(name(keyword), given, least_s)

    if sample_window is not None and sample is None:
        raise WarpForgeError(f"{name('sample_window')} does nothing without {name('sample')}")
    if only_slow and slow_span is None:
        raise WarpForgeError(f"{name('only_slow')} needs {name('slow_span')}, such as 500ms")
    if upload is not None and not (isinstance(upload, str) and upload.startswith("s3://")):
        raise WarpForgeError(f"{name('upload')} must be a URL such as s3://bucket/runs/a")
    share = 1 if sample is None else _share(name("sample"), sample)
    window_s = time_s("sample_window", sample_window, 0.01)
    if window_s and window_s / share > _LONGEST_S:
        raise WarpForgeError(f"{name('sample_window')} would leave years between windows")
    return Upkeep(
        sample=share if share < 1 else None,
        window_s=window_s if share < 1 else None,
        starts_paused=bool(paused),
        max_size_bytes=None if max_size is None else _size_bytes(name("max_size"), max_size),
        max_age_s=time_s("max_age", max_age, 1),
        slow_span_s=time_s("slow_span", slow_span, 1e-6),
        exports_only_slow=bool(only_slow),
        upload=upload,
    )
