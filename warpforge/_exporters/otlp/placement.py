"""Which OTLP trace each run, process and span is in, and under which parent.

`schemas/views/60_otel_ids.sql` holds the same rules, and a property test keeps the two together.
"""

from collections import deque
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from warpforge._exporters.otlp.ids import COUNTER_MASK, Address, Ids, Kind
from warpforge._journal.columns import Events
from warpforge._journal.contexts import SpanContexts, parse_otel, parse_traceparent
from warpforge._schema.events import code
from warpforge._store.facts import Row

# Later children start traces of their own, so that one span around a whole loop is no burden.
_MOST_CHILDREN = 2000
# Outside a request, a span is taken for a loop sooner: once it has some children and some age.
_LOOP_CHILDREN, _LOOP_SPANS, _LOOP_NS = 8, 2000, 10 * 10**9
# Top-level spans stay in their process's trace only where a caller's TRACEPARENT asks for that.
_MOST_UNDER_A_CALLER = 32
# Recorded operators that are sent under one outermost span. Later ones have no span of their own.
_MOST_OPERATORS, _OPERATOR = 1000, code("source", "operator")
_NO_CONTEXTS = SpanContexts()
_MOST_ONWARD = 128  # Many backends keep no more links than this.
_MOST_ENDED = 1 << 15  # A task can launch under a span that has ended, so some are remembered.


@dataclass(slots=True)
class Place:
    trace: bytes
    span: bytes
    parent: bytes = b""
    links: tuple[Address, ...] = ()
    requests: tuple[Address, ...] = ()  # The sampled ones that it serves, in other traces.
    shared_by: int = 0
    sampled: bool = True
    is_ours: bool = True  # If not, the application exports it.
    application: Address | None = None  # Its span that was current here.
    top: "Place | None" = None  # The outermost span of this trace in this process, if another.
    room: int = _MOST_CHILDREN
    children: int = 0
    began: tuple[int, int] | None = None  # Its counter and time, if it is a span outside a request.
    in_request: bool = False
    onward: tuple[Address, ...] = ()  # The first of the traces that its children have started.
    ended: bool = False
    operators: int = 0  # Recorded ones under it, if it is outermost.
    around: "Place | None" = None  # Of a recorded operator, its parent.

    @property
    def address(self) -> Address:
        return Address(self.trace, self.span)

    def is_full(self, span: int, time: int) -> bool:
        """For the child that has just been counted."""
        is_old = self.began and (
            span - self.began[0] > _LOOP_SPANS or time - self.began[1] > _LOOP_NS
        )
        return self.children > (_LOOP_CHILDREN if is_old else self.room)


def _address(traceparent: str | None) -> Address | None:
    context = parse_traceparent(traceparent) if traceparent else None
    return Address.of(context) if context else None


class Run(NamedTuple):
    """What the first process of a trace settles for all."""

    first: Row
    address: Address
    caller: Address | None

    @classmethod
    def of(cls, first: Row) -> "Run":
        ids = Ids(first["writer_id"], first["process_id"])
        handed, caller = _address(first["run_traceparent"]), _address(first["traceparent"])
        given = handed or caller
        span = handed.span if handed and first.get("role") == "launcher" else ids.span(Kind.RUN)
        return cls(first, Address(given.trace if given else ids.trace(), span), caller)

    @property
    def place(self) -> Place:
        return Place(*self.address, parent=self.caller.span if self.caller else b"", room=0)

    def is_launcher(self, process: Row) -> bool:
        """The row of `warpforge run` is the run's own span."""
        first = process["process_id"] == self.first["process_id"]
        return bool(first and process.get("role") == "launcher")

    def place_of(self, process: Row, ids: Ids) -> Place:
        if self.is_launcher(process):
            return self.place
        handed, inherited = _address(process["run_traceparent"]), _address(process["traceparent"])
        trace = (handed or inherited or self.address).trace
        place = Place(trace, handed.span if handed else ids.span(Kind.PROCESS))
        if inherited and inherited != self.caller:
            place.parent = inherited.span
        elif trace == self.address.trace:
            place.parent = self.address.span
        if trace != self.address.trace:
            place.links = (self.address,)
        has_caller = self.caller or (inherited and trace != self.address.trace)
        place.room = _MOST_UNDER_A_CALLER if has_caller else 0
        return place


class SpanTree:
    """The places of one writer's open and recent spans.

    Unless it `sends_all`, links lead only to the traces that `link_to` is given.
    """

    def __init__(self, run: Run, process: Place, ids: Ids, *, sends_all: bool = True) -> None:
        self.process, self._run, self._ids, self._sends_all = process, run, ids, sends_all
        self._places: dict[int, Place] = {}
        self._ended: deque[int] = deque()
        self._operators = 0

    def __getitem__(self, row_id: int | None) -> Place:
        """What has no span, or one that is unknown, belongs to the process."""
        return self._places.get((row_id or 0) & COUNTER_MASK, self.process)

    def __contains__(self, span: object) -> bool:
        return span in self._places

    def link_to(self, place: Place) -> None:
        if not place.parent and len(self.process.onward) < _MOST_ONWARD:
            self.process.onward += (place.address,)

    def skip_hole(self, still_open: Container[int]) -> None:
        """The others have ended in segments that are gone."""
        for span, place in self._places.items():
            if not place.ended and span not in still_open:
                place.ended = True
                self._ended.append(span)

    def take_in(self, events: Events, *, is_import: bool) -> None:
        begins = events["span_begin"]
        begins = begins.take(np.argsort(begins["span"], kind="stable"))
        columns = (begins[name].tolist() for name in ("span", "parent", "time", "otel", "source"))
        for span, parent, time, otel, source in zip(*columns, strict=True):
            if span and span not in self._places:  # Each segment repeats the open ones.
                outer = self[parent if parent < span else 0]
                outer = outer.around or outer
                if source == _OPERATOR and not is_import:
                    self._places[span] = self._operator(span, outer)
                else:
                    self._places[span] = self._place(span, time, outer, events.texts[otel])
        for span in events["span_end"]["span"].tolist():
            if (place := self._places.get(span)) and not place.ended:
                place.ended = True
                self._ended.append(span)

    def forget_old(self, needed: Container[int]) -> None:
        for _ in range(len(self._ended) - _MOST_ENDED):
            span = self._ended.popleft()
            if span in needed:
                self._ended.append(span)
            else:
                del self._places[span]

    def _operator(self, span: int, outer: Place) -> Place:
        """It starts no trace, and leaves all other spans where they would be without it."""
        top = outer.top or outer
        top.operators += 1
        self._operators += 1
        place = Place(
            outer.trace, self._ids.span(Kind.SPAN, span), outer.span, top=top, around=outer
        )
        place.sampled, place.shared_by = outer.sampled, outer.shared_by
        if top.operators > _MOST_OPERATORS:
            place.span, place.is_ours = outer.span, False
        return place

    def _place(self, span: int, time: int, outer: Place, otel: str | None) -> Place:
        contexts = parse_otel(otel) if otel else _NO_CONTEXTS
        current = Address.of(contexts.current) if contexts.current else outer.application
        place = Place(outer.trace, self._ids.span(Kind.SPAN, span), outer.span)
        place.application, place.sampled = current, outer.sampled
        outer.children += 1
        number = span - self._operators
        entered = contexts.is_application or current != outer.application
        remote = contexts.parent or (contexts.current if entered else None)
        if contexts.is_application and current:
            remote, place.span, place.is_ours = contexts.current, current.span, False
        if remote:
            place.trace, place.parent = Address.of(remote)
            place.sampled = remote.sampled is not False
        wanted = [Address.of(link) for link in contexts.links if link.sampled]
        if place.is_ours:
            # A batch that a sampled request needs cannot stay in a trace that nobody sends.
            if (wanted and not place.sampled) or (not remote and outer.is_full(number, time)):
                place.trace, place.parent = self._ids.trace(span), b""
                if outer is self.process:
                    place.links = (self._run.address, outer.address)
                else:
                    place.links = (self._run.address, *[outer.address] * outer.sampled)
            if contexts.links:
                place.sampled = bool(wanted or (place.sampled and (remote or current)))
            place.links += tuple(dict.fromkeys(wanted))
            leader = outer if outer.is_ours and outer.sampled else self.process
            is_sent = place.sampled and self._sends_all
            if not place.parent and is_sent and len(leader.onward) < _MOST_ONWARD:
                leader.onward += (place.address,)
        place.in_request = bool(outer.in_request or remote or contexts.links)
        place.began = None if place.in_request else (number, time)
        if place.trace == outer.trace and outer is not self.process:
            place.top = outer.top or outer
        if contexts.links:
            served = [*contexts.links, *filter(None, [contexts.parent])]
            requests = {*map(Address.of, served)}
            place.shared_by = 0 if requests == {(place.trace, place.parent)} else len(requests)
            place.requests = tuple(dict.fromkeys(a for a in wanted if a.trace != place.trace))
        elif place.top or not remote:
            place.shared_by = outer.shared_by
        return place
