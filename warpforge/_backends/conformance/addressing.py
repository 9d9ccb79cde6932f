"""The parts about where data is, and when other threads see it."""

import math

import numpy as np

from warpforge._backends.conformance.bench import Bench, compare

_LINE_WORDS = 32
_MOST_SENDERS = 1 << 17
_ROUNDS, _LOOKS = 4, 8
_NODE_BYTES = 16  # With 32-bit pointers, half of it is spare.


def memory(bench: Bench) -> None:
    n = bench.shapes.elements()
    size_bytes = 4 * n + 259
    with bench.case(f"copies of {size_bytes:,} bytes"):
        content = bench.random.permutation(size_bytes).astype(np.uint8)
        array = bench.array("bytes", content)
        bench.expect(array, content)
        for start, length in ((0, 1), (3, 2), (61, 131), (size_bytes - 5, 5)):
            piece = content[start : start + length]
            piece ^= 0xFF
            bench.write_at(array, start, piece)
            compare(f"bytes[{start}:]", bench.read_at(array, start, length), piece)
        bench.expect(array, content)
    with bench.case(f"{n:,} loads and stores of each width"):
        types = {"bytes": "i1", "halves": "u2", "words": "u4", "longs": "u8"}
        values = {
            name: np.frombuffer(bench.random.bytes(8 * n), dtype, n)
            for name, dtype in types.items()
        }
        inputs = [bench.input(name, values[name]) for name in types]
        outputs = [bench.output(f"{name}_out", n, dtype) for name, dtype in types.items()]
        widened = bench.output("widened", n, np.int32)
        bench.launch_over("memory_reverse", n, bench.shapes.block, *inputs, *outputs, widened, n)
        for output, name in zip(outputs, types, strict=True):
            bench.expect(output, values[name][::-1])
        bench.expect(widened, values["bytes"].astype(np.int64) + values["halves"])


def grid(bench: Bench) -> None:
    side, box = max(3, round(bench.shapes.blocks ** (1 / 3))), bench.shapes.box
    column = 1, 1, min(bench.shapes.ragged_block, 63)  # CUDA allows 64 in z.
    launches = [((side + 1, side - 1, side), box), ((1, 3, 2), box[::-1]), ((2, 1, 3), column)]
    for blocks, threads in launches:
        with bench.case(f"a grid of {blocks} and blocks of {threads}"):
            shape = (*blocks[::-1], *threads[::-1])
            notes = bench.output("notes", (*shape, 12), np.uint32)
            visits = bench.array("visits", np.zeros(shape, np.uint32))
            bench.launch("grid_3d", blocks, threads, notes, visits)
            sides = [np.full(shape, side, np.uint32) for side in (*threads, *blocks)]
            bench.expect(notes, np.stack([*np.indices(shape, np.uint32)[::-1], *sides], axis=-1))
            bench.expect(visits, np.ones(shape))


def indirect(bench: Bench) -> None:
    n, hops = bench.shapes.elements(), math.isqrt(bench.shapes.steps) + 1
    with bench.case(f"{n:,} threads of {hops} hops"):
        values = bench.random.integers(0, 1 << 32, n, np.uint32)
        outer, inner = bench.random.integers(0, n, (2, n), np.int32)
        successors, places = (bench.random.permutation(n).astype(np.int32) for _ in range(2))
        nodes = bench.output("nodes", n * _NODE_BYTES, np.uint8)
        digests, ends = bench.output("digests", n, np.uint32), bench.output("ends", n, np.int32)
        tables = {"values": values, "outer": outer, "inner": inner, "successors": successors}
        inputs = [bench.input(name, table) for name, table in tables.items()]
        bench.launch_over("indirect_link", n, bench.shapes.block, *inputs, nodes, n)
        chasing = nodes, bench.input("places", places), digests, ends, hops, n
        bench.launch_over("indirect_chase", n, bench.shapes.ragged_block, *chasing)
        held, digest = values[inner[outer]], np.zeros(n, np.uint32)
        at = places.argsort().astype(np.int32)  # The node at which the walk for each place starts.
        for _ in range(hops):
            digest, at = np.uint32(31) * digest + held[at], successors[at]
        bench.expect(digests, digest)
        bench.expect(ends, at)
        bench.read(nodes)


def _fences_in_blocks(bench: Bench, blocks: int, block: int) -> None:
    n, distance = blocks * block, block // 2 + 1
    data, flags = bench.output("data", n, np.int32), bench.output("flags", n, np.int32)
    stale, last = bench.output("stale", (n, 2), np.int32), bench.output("last", (n, 2), np.int32)
    arguments = data, flags, stale, last, _ROUNDS, distance
    bench.launch("fence_in_block", blocks, block, *arguments, shared_bytes=4 * block)
    bench.expect(stale, np.zeros((n, 2)))
    final = 1000 * np.arange(n) + _ROUNDS
    watched = np.roll(final.reshape(blocks, block), -distance, axis=1).ravel()
    bench.expect(last, np.stack([watched + _ROUNDS] * 2, axis=1))
    bench.expect(data, final)
    bench.expect(flags, np.full(n, _ROUNDS))


def _fences_across_blocks(bench: Bench, blocks: int, block: int) -> None:
    n = blocks * block
    words = bench.random.integers(1, 1 << 31, n, np.int32)
    messages = bench.output("messages", (n, _LINE_WORDS), np.int32)
    mail = bench.input("words", words), messages, bench.array("flags", np.zeros(n, np.int32))
    for again in (False, True):
        seen, received = bench.output("seen", n, np.int32), bench.output("received", n, np.int32)
        arguments = *mail, seen, received, _LINE_WORDS, _LOOKS
        bench.launch("fence_across_blocks", blocks, block, *arguments)
        # Any flag may be missed at first. The second launch must see all that the first raised.
        raised = (bench.read(seen) != 0) | again
        bench.expect(seen, raised)
        bench.expect(received, np.roll(words, block) * raised)
        if not again:
            bench.notes.append(f"{raised.sum():,} of {n:,} flags seen across blocks")
    compare("messages", bench.read(messages)[:, 0], words)


def fences(bench: Bench) -> None:
    blocks = min(bench.shapes.blocks, _MOST_SENDERS // bench.shapes.block)
    for block in bench.shapes.every_block:
        with bench.case(f"within blocks of {block}"):
            _fences_in_blocks(bench, blocks, block)
    with bench.case(f"across {blocks} blocks"):
        _fences_across_blocks(bench, blocks, bench.shapes.block)
