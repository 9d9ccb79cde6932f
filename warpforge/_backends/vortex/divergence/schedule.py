"""Where lanes may wait, and which branches are the same for all that run.

Both come from one analysis, as each decides the other: it runs the function as the warp will, on
what is known of the lanes, until nothing new is learnt.
"""

import dataclasses
import enum
import heapq
import itertools

from warpforge._backends.vortex.divergence import flow, isa, order
from warpforge._backends.vortex.divergence.flow import Block
from warpforge._backends.vortex.divergence.lanes import RUNNING, Lanes
from warpforge._backends.vortex.divergence.uniformity import Outcome, Uniformity


class Door(enum.IntEnum):
    """The three ways into a block, as they follow one another in its text."""

    WAKE = 0  # Turns all lanes on.
    CHECK = 1  # Leaves on those that wait here. If there are none, goes to the next CHECK.
    RUN = 2


@dataclasses.dataclass(frozen=True)
class Way:
    """How the warp leaves a block. The running lanes first take a ticket to `ticket`, if any."""

    door: Door
    block: Block
    ticket: Block | None = None


@dataclasses.dataclass(frozen=True)
class Together:
    """All running lanes go one way: `taken` if there is a condition and it holds."""

    onward: Way
    taken: Way | None = None


@dataclasses.dataclass(frozen=True)
class Apart:
    """Lanes for `first` run on at once, if there are any. The others wait at `otherwise.ticket`."""

    first: Block
    otherwise: Way


@dataclasses.dataclass(frozen=True)
class Behind:
    """Lanes take a ticket for one successor or the other, as some that wait may be due first."""

    way: Way


@dataclasses.dataclass(frozen=True)
class Release:
    """Lanes that are held at other copies of a barrier pass it too."""

    gather: flow.Gather
    way: Way


Ending = Together | Apart | Behind | Release


class Plan:
    def __init__(self, function: flow.Flow, uniform: frozenset[str], xlen: int) -> None:
        self.flow = function
        self.rank = order.arrange(function)
        self.endings: dict[Block, Ending] = {}
        self.uniform_arguments: dict[str, frozenset[str]] = {}
        self._known: dict[tuple[Block, Door], Lanes] = {}
        self._queue: list[tuple[int, Door]] = []
        self._uniformity = Uniformity(self.rank, xlen)
        blocks = list(self.rank)
        self._reach(function.blocks[0], Door.RUN, Lanes({RUNNING: dict.fromkeys(uniform, 1)}))
        while self._queue:
            rank, door = heapq.heappop(self._queue)
            (self._run if door is Door.RUN else self._check)(blocks[rank])
        self.uses_mask = any(door is Door.CHECK for _, door in self._known)
        self._refuse_own_warp_control()
        self.tickets = self._number_tickets()

    def waiting(self, block: Block, door: Door) -> list[Block]:
        """Where lanes may wait, earliest first. At a CHECK, that begins with `block`."""
        lanes = self._known.get((block, door))
        return sorted(lanes.waiting, key=self.rank.__getitem__) if lanes else []

    def _reach(self, block: Block, door: Door, lanes: Lanes) -> None:
        before = self._known.get((block, door))
        after = (before or lanes).widened(lanes)
        if after != before:
            self._known[block, door] = after
            if (self.rank[block], door) not in self._queue:
                heapq.heappush(self._queue, (self.rank[block], door))

    def _earliest(self, lanes: Lanes) -> Block:
        """Goes to the first block at which lanes may wait, when none run."""
        block = min(lanes.waiting, key=self.rank.__getitem__)
        self._reach(block, Door.CHECK, lanes)
        return block

    def _check(self, block: Block) -> None:
        lanes = self._known[block, Door.CHECK]
        self._reach(block, Door.RUN, lanes.moved(block, RUNNING))
        if len(lanes.groups) > 1:
            self._earliest(lanes.without(block))

    def _run(self, block: Block) -> None:
        lanes = self._known[block, Door.RUN]
        outcome = self._uniformity.after(block, lanes.groups[RUNNING])
        for called, uniform in outcome.passed:
            self.uniform_arguments[called] = self.uniform_arguments.get(called, uniform) & uniform
        if block.onward is not None:
            self.endings[block] = self._end(block, block.onward, lanes.after(outcome), outcome)

    def _end(self, block: Block, onward: Block, lanes: Lanes, outcome: Outcome) -> Ending:
        if block.gather and (held := [b for b in lanes.waiting if b.gather is block.gather]):
            for other in held:
                lanes = lanes.moved(other, other.successors[0])
            way = Way(Door.CHECK, self._earliest(lanes.moved(RUNNING, onward)), onward)
            return Release(block.gather, way)
        if block.condition is None or block.taken is None or block.taken is onward:
            return Together(self._go(onward, lanes))
        if outcome.decides(block.condition):
            return Together(self._go(onward, lanes), self._go(block.taken, lanes))
        first, second = sorted(block.successors, key=self.rank.__getitem__)
        parted = lanes.moved(RUNNING, second, all_of_them=False)
        if not self._is_due(first, lanes):
            return Behind(Way(Door.WAKE, self._earliest(parted.moved(RUNNING, first))))
        self._reach(first, Door.RUN, parted)
        return Apart(first, Way(Door.CHECK, self._earliest(parted.without(RUNNING)), second))

    def _is_due(self, block: Block, lanes: Lanes) -> bool:
        return all(self.rank[block] < self.rank[other] for other in lanes.waiting)

    def _go(self, block: Block, lanes: Lanes) -> Way:
        if self._is_due(block, lanes):
            self._reach(block, Door.RUN, lanes)
            return Way(Door.RUN, block)
        return Way(Door.WAKE, self._earliest(lanes.moved(RUNNING, block)), block)

    def _number_tickets(self) -> dict[Block, int]:
        """Tickets differ wherever a CHECK must tell them apart. A block that has none needs none.

        A barrier's is that of the block after it, with one more bit.
        """

        def owner(block: Block) -> Block:
            return block.successors[0] if block.gather else block

        rivals: dict[Block, set[Block]] = {}
        for (_, door), lanes in self._known.items():
            if door is Door.CHECK and len(lanes.groups) > 1:
                owners = set(map(owner, lanes.groups))
                for block in owners:
                    rivals.setdefault(block, set()).update(owners)
        tickets: dict[Block, int] = {}
        for block in sorted(rivals, key=self.rank.__getitem__):
            used = {tickets.get(rival) for rival in rivals[block]}
            tickets[block] = next(n for n in itertools.count() if n not in used)
            if tickets[block] >= min(flow.Gather):
                raise self.flow.head.refusal(
                    f"the lanes of {self.flow.head.label} may go more than "
                    f"{min(flow.Gather):d} ways at once: divide it into __noinline__ functions"
                )
        for block in self.rank:
            if block.gather and owner(block) in tickets:
                tickets[block] = tickets[owner(block)] | block.gather
        return tickets

    def _refuse_own_warp_control(self) -> None:
        for block in self.rank:
            for statement in () if block.gather else block.statements:
                control = isa.warp_control(statement)
                if control is isa.WarpControl.BAR:
                    clashes = bool(self.waiting(block, Door.RUN))
                else:
                    clashes = self.uses_mask and control not in (None, isa.WarpControl.WSPAWN)
                ends_warp = control is isa.WarpControl.TMC and isa.registers(statement)[1] == "zero"
                if clashes and not ends_warp:
                    raise statement.refusal(
                        f"{statement.shown} controls the warp where its lanes may have parted: "
                        "write plain branches and __syncthreads(), which need no help"
                    )
