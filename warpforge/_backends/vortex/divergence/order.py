"""The order in which a warp runs a function's blocks when its lanes want different ones.

A block comes after all that lead to it, and what follows a loop after the whole loop, so lanes
meet again as early as they can. Each loop gains a last block, its latch, where lanes that want
another round wait for the rest. Barriers come after all code, and the return after them. Any order
would give right results, as long as that holds; a loop with two ways in needs nothing special.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from warpforge._backends.vortex.divergence.flow import Block, Flow

Node = TypeVar("Node")


def arrange(flow: Flow) -> dict[Block, int]:
    """The rank of each block that can be reached. It adds the latches to `flow`."""
    reached = _finishing_order(flow.blocks[:1], lambda block: block.successors)
    # Of a loop's blocks, the one that a search from the entry leaves last is the way in.
    finished = {block: number for number, block in enumerate(reached)}
    code = [block for block in flow.blocks if block in finished and not block.gather]
    barriers = [block for block in flow.blocks if block in finished and block.gather]
    barriers.sort(key=lambda block: block.gather or 0)
    ordered = [*_nest(code, finished, flow), *barriers, flow.exit]
    return {block: rank for rank, block in enumerate(ordered)}


def _nest(blocks: list[Block], finished: dict[Block, int], flow: Flow) -> Iterator[Block]:
    for group in components(blocks, lambda block: block.successors):
        if len(group) == 1 and group[0] not in group[0].successors:
            yield group[0]
            continue
        header = max(group, key=lambda block: finished.get(block, -1))
        latch = Block(onward=header)
        closing = [block for block in group if header in block.successors]
        for block in closing:
            block.onward = latch if block.onward is header else block.onward
            block.taken = latch if block.taken is header else block.taken
        flow.blocks.insert(max(map(flow.blocks.index, closing)) + 1, latch)
        yield from _nest(group, finished, flow)
        yield latch


def components(nodes: list[Node], after: Callable[[Node], Iterable[Node]]) -> list[list[Node]]:
    """The strongly connected parts, each before those it leads to, and otherwise as in `nodes`."""
    position = {node: number for number, node in enumerate(nodes)}
    forward = [[position[each] for each in after(node) if each in position] for node in nodes]
    backward: list[list[int]] = [[] for _ in nodes]
    for source, targets in enumerate(forward):
        for target in targets:
            backward[target].append(source)
    leader: dict[int, int] = {}
    members: dict[int, list[int]] = {}
    for root in reversed(_finishing_order(range(len(nodes)), forward.__getitem__)):
        if root not in leader:
            group = _finishing_order([root], lambda n: (m for m in backward[n] if m not in leader))
            members[min(group)] = sorted(group)
            leader.update(dict.fromkeys(group, min(group)))
    leads = {
        first: [leader[m] for n in group for m in forward[n] if leader[m] != first]
        for first, group in members.items()
    }
    unmet = dict.fromkeys(members, 0)
    for targets in leads.values():
        for target in targets:
            unmet[target] += 1
    ready = sorted(first for first in members if not unmet[first])
    result = []
    while ready:
        first = heapq.heappop(ready)
        result.append([nodes[n] for n in members[first]])
        for target in leads[first]:
            unmet[target] -= 1
            if not unmet[target]:
                heapq.heappush(ready, target)
    return result


def _finishing_order(roots: Iterable[Node], after: Callable[[Node], Iterable[Node]]) -> list[Node]:
    seen: set[Node] = set()
    finished: list[Node] = []
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                pending.append(iter(after(node)))
                break
        else:
            pending.pop()
            if path:
                finished.append(path.pop())
    return finished
