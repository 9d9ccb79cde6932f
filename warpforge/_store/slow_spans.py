"""Tells which of a writer's spans are slow, and which are long only because they hold a loop.

Each verdict follows from the order in which spans end, so it is the same wherever chunks are cut.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass

from warpforge._journal.columns import Events
from warpforge._schema.events import code

# A span with more children than this is a loop, once one of them is slow or together they have
# lasted so many times the threshold.
_LOOP_CHILDREN, _LOOP_TIMES = 8, 10
_OPERATOR = code("source", "operator")


@dataclass(slots=True)
class Timed:
    """A span, on the journal's clock."""

    span: int
    parent: int
    start: int
    is_operator: bool
    end: int | None = None
    is_slow: bool = False
    is_loop: bool = False  # Or it holds one.
    leads_to_slow: bool = False
    children: int = 0  # These three count those that have ended.
    children_ns: int = 0
    has_slow_child: bool = False


class SlowSpans:
    def __init__(self, threshold_ns: int) -> None:
        self._threshold_ns = threshold_ns
        self.spans: dict[int, Timed] = {}

    def take_in(self, events: Events) -> list[Timed]:
        """The slow spans that have ended in this chunk."""
        begins, ends = events["span_begin"], events["span_end"]
        columns = (begins[name].tolist() for name in ("span", "parent", "time", "source"))
        for span, parent, time, source in zip(*columns, strict=True):
            if span and span not in self.spans:  # Each segment repeats the open ones.
                self.spans[span] = Timed(span, parent * (parent < span), time, source == _OPERATOR)
        pairs = zip(ends["span"].tolist(), ends["time"].tolist(), strict=True)
        return [timed for span, time in pairs if (timed := self._end(span, time))]

    def close(self, now: int) -> list[Timed]:
        """Ends those that are open, innermost first, and gives the slow ones."""
        spans = sorted(self.spans, reverse=True)
        return [timed for span in spans if (timed := self._end(span, now))]

    def forget(self, needed: Container[int] = ()) -> None:
        """Those that have ended."""
        self.spans = {k: v for k, v in self.spans.items() if v.end is None or k in needed}

    def ancestors(self, timed: Timed) -> Iterator[Timed]:
        while outer := self.spans.get(timed.parent):
            yield (timed := outer)

    def _end(self, span: int, time: int) -> Timed | None:
        timed = self.spans.get(span)
        if not timed or timed.end is not None:
            return None
        timed.end, timed.is_slow = time, time - timed.start > self._threshold_ns
        parent = self.spans.get(timed.parent)
        if parent and parent.end is None and not parent.is_loop and not timed.is_operator:
            parent.children += 1
            parent.children_ns += time - timed.start
            parent.has_slow_child |= timed.is_slow
            is_long = parent.children_ns > _LOOP_TIMES * self._threshold_ns
            if parent.children > _LOOP_CHILDREN and (parent.has_slow_child or is_long):
                for outer in self.ancestors(timed):
                    outer.is_loop |= outer.end is None
        if not timed.is_slow:
            return None
        for outer in self.ancestors(timed):
            if outer.leads_to_slow:
                break
            outer.leads_to_slow = True
        return timed
