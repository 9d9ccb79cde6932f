"""blocks.py SCENE FOLDER: PyTorch programs that call WarpForge themselves."""

import asyncio
import contextlib
import multiprocessing
import sys
import threading

import torch

import warpforge


def adds(count):
    values = torch.empty(1024, device="cuda")
    for _ in range(count):
        values.add_(1)


def profile():
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])


def repeated(folder):
    """The first block starts CUDA. A graph is replayed in all, and a thread is busy in the last."""
    stop = threading.Event()
    with warpforge.trace(f"{folder}/0"):
        adds(1000)
    values, graph = torch.empty(1024, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(500):
            values.add_(1)

    def disturb():
        with torch.cuda.stream(torch.cuda.Stream()):
            other = torch.empty(1024, device="cuda")
            while not stop.is_set():
                other.neg_()

    thread = threading.Thread(target=disturb)
    for number in range(1, int(sys.argv[3])):
        if number == int(sys.argv[3]) - 10:
            thread.start()
        with warpforge.trace(f"{folder}/{number}"):
            adds(500)
            graph.replay()
    stop.set()
    thread.join()
    torch.cuda.synchronize()


def attribution(folder):
    async def task(name, count):
        with warpforge.span(name):
            for _ in range(count):
                adds(1)
                await asyncio.sleep(0)

    async def both():
        await asyncio.gather(task("first", 30), task("second", 50))

    with warpforge.trace(folder):
        weight = torch.randn(256, 256, device="cuda", requires_grad=True)
        with warpforge.span("forward"):
            loss = (weight @ weight).tanh().sum()
        with warpforge.span("backward"):
            loss.backward()
        with warpforge.span("outer"), torch.cuda.nvtx.range("range"):
            adds(5)
        asyncio.run(both())


def ours_first(folder):
    adds(1)
    with warpforge.trace(folder):
        adds(1000)
        with contextlib.suppress(RuntimeError), profile():
            adds(1000)
        adds(1000)


def theirs_first(folder):
    adds(1)
    with profile() as theirs, warpforge.trace(folder):
        adds(1000)
        torch.cuda.synchronize()
    print(sum(event.count for event in theirs.key_averages() if "elementwise" in event.key))


def _worker():
    adds(700)
    torch.cuda.synchronize()


def workers(folder):
    with warpforge.trace(folder):
        for method in ("fork", "spawn"):
            process = multiprocessing.get_context(method).Process(target=_worker)
            process.start()
            process.join()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
