"""What an export did, in numbers and in words."""

import copy
from collections import Counter
from dataclasses import dataclass, field

from warpforge._exporters.otlp.options import time_text
from warpforge._exporters.otlp.transport.settings import Signal
from warpforge._journal.expiry import joined

_NOUNS = {Signal.traces: "span", Signal.logs: "log record", Signal.metrics: "metric"}


def _count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]])) or "nothing"


def _amounts(counts: Counter[Signal]) -> str:
    return _joined([_count(counts[each], noun) for each, noun in _NOUNS.items() if counts[each]])


@dataclass
class Report:
    endpoint: str
    sent: Counter[Signal] = field(default_factory=Counter)
    earlier: Counter[Signal] = field(default_factory=Counter)  # By the export that this resumed.
    unsent: Counter[Signal] = field(default_factory=Counter)
    rejected: Counter[Signal] = field(default_factory=Counter)
    rejected_earlier: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    losses: set[str] = field(default_factory=set)  # Reasons, from the trace itself.
    origins: set[str] = field(default_factory=set)  # Of the times of imported files.
    failures: dict[Signal, str] = field(default_factory=dict)
    remark: str = ""  # The receiver's latest, on what it rejected or in warning.
    not_taken: set[Signal] = field(default_factory=set)
    counted_all: bool = True  # If not, more is unsent than `unsent` says.
    resumable: bool = True
    is_ring: bool = False
    slow_ns: int | None = None
    # What a ring dropped before it was sent: a writer, and a first and last segment (None: all).
    expired: list[tuple[int, int, int | None]] = field(default_factory=list)
    overtaken: bool = False  # Another export, which this one waited for, has done the work.

    def merged(self, *others: "Report") -> "Report":
        """With those of exports of other signals."""
        total = copy.deepcopy(self)
        for other in others:
            for name in (
                "sent",
                "earlier",
                "unsent",
                "rejected",
                "left_out",
                "losses",
                "origins",
                "failures",
                "not_taken",
            ):
                getattr(total, name).update(getattr(other, name).copy())
            total.expired = total.expired + other.expired
            total.remark = total.remark or other.remark
            total.counted_all &= other.counted_all
            total.resumable &= other.resumable
        return total

    @property
    def finished(self) -> bool:
        return not self.failures and self.counted_all

    @property
    def whole(self) -> bool:
        return self.finished and not self.rejected.total() and not self.expired

    def lines(self, resume_command: str) -> list[str]:
        if self.overtaken:
            return [f"an export that was still running has sent all of it to {self.endpoint}"]
        lines = [f"sent {_amounts(self.sent - self.rejected)} to {self.endpoint}"]
        if self.earlier.total():
            lines[0] += f", going on from the {_amounts(self.earlier)} of an earlier export"
            lines[0] += " (--afresh sends all)"
        work = {
            k: _count(n, "kernel or copy", "kernels and copies") for k, n in self.left_out.items()
        }
        lines += self._slow_lines(self.slow_ns) if self.slow_ns else []
        if self.left_out["folded"]:
            summaries = _count(self.left_out["summaries"], "summary span")
            lines.append(
                f"folded {work['folded']} beyond the span budget into {summaries}, with exact "
                "totals; --detail all sends each one"
            )
        if self.left_out["unsampled"]:
            lines.append(f"left out {work['unsampled']} of unsampled requests")
        if self.left_out["untimed"]:
            lines.append(f"left out {work['untimed']} to which the device gave no time")
        if self.origins - {"epoch"}:
            lines.append(
                "the imported times do not count from the epoch, so these spans are dated 1970: "
                "search from then, or by a `trace_id` of the view `otel_ids`"
            )
        if self.losses:
            lines.append(f"the trace itself has losses: {', '.join(sorted(self.losses))}")
        if self.not_taken:
            lines.append(f"the endpoint takes no {' or '.join(sorted(self.not_taken))}")
        return lines + self.problems(resume_command)

    def _slow_lines(self, slow_ns: int) -> list[str]:
        counts = self.left_out
        loops, trimmed = counts["slow_none"], counts["slow_latest"]
        slow = _count(counts["slow_all"] + trimmed + loops, "span")
        quick = [
            _count(counts["quick_spans"], "other span"),
            _count(counts["quick_work"], "kernel or copy", "kernels and copies"),
            _count(counts["quick_logs"], "log record"),
        ]
        left_out = _joined([amount for amount in quick if not amount.startswith("0 ")])
        lines = [f"{slow} lasted over {time_text(slow_ns)}; left out {left_out}, as asked"]
        if loops:
            lines.append(f"{loops:,} of those held a loop, and went without the quick spans in it")
        if trimmed:
            lines.append(
                f"{trimmed:,} of those held too much to keep, and went with only the latest"
            )
        return lines

    def _expired_line(self) -> str:
        slots = sorted({slot for slot, *_ in self.expired})
        runs = {(slot, first, last) for slot, first, last in self.expired if last is not None}
        segments = sum(
            last - first + 1
            for slot in slots
            for first, last in joined(run[1:] for run in runs if run[0] == slot)
        )
        whole = len({slot for slot, _, last in self.expired if last is None})
        amounts = [_count(segments, "journal segment")] * bool(segments)
        amounts += [f"the rest of {_count(whole, 'process', 'processes')}"] * bool(whole)
        return (
            f"missed {_joined(amounts)}, which the ring had dropped: a larger --max-size or "
            "--max-age gives an export more time"
        )

    def problems(self, resume_command: str) -> list[str]:
        lines = [self._expired_line()] if self.expired else []
        if self.rejected.total():
            why = f": {self.remark}" if self.remark else ""
            lines.append(f"the receiver rejected {_amounts(self.rejected)}{why}")
        elif self.remark:
            lines.append(f"the receiver warns: {self.remark}")
        if self.rejected_earlier:
            lines.append(f"it had rejected {self.rejected_earlier:,} of what was sent earlier")
        if not self.finished:
            reasons = dict.fromkeys(self.failures.values())
            lines += [f"could not finish: {reason}" for reason in reasons]
            amount = _amounts(self.unsent) if self.unsent.total() else "the rest"
            if self.unsent.total() and not self.counted_all:
                amount = f"at least {amount}"
            how = "resumes from there" if self.resumable else "starts again"
            safe = "It is kept until the ring drops it" if self.is_ring else "Nothing is lost"
            lines.append(f"unsent: {amount}. {safe}: {resume_command} {how}")
        return lines
