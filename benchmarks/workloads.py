"""The four GPU workloads. Each function sets one up and returns a function that runs it once."""

import statistics
import time
from collections.abc import Callable

import torch

Work = Callable[[], None]
STORM_KERNELS, GRAPH_KERNELS = 5000, 500 * 20


def storm() -> Work:
    """5,000 in-place adds on 1,024 floats: all launch and no work."""
    values = torch.zeros(1024, device="cuda")

    def work() -> None:
        for _ in range(STORM_KERNELS):
            values.add_(1)

    return work


def _training(width: int, layers: int, batch: int, tokens: int) -> Work:
    layer = torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, layers, enable_nested_tensor=False).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    inputs = torch.randn(batch, tokens, width, device="cuda")

    def work() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return work


def small() -> Work:
    return _training(width=256, layers=6, batch=8, tokens=128)


def large() -> Work:
    return _training(width=768, layers=12, batch=16, tokens=1024)


def graph() -> Work:
    """A graph of 500 such adds, replayed 20 times."""
    values, captured = torch.zeros(1024, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        for _ in range(500):
            values.add_(1)

    def work(keep_alive: torch.Tensor = values) -> None:
        for _ in range(20):
            captured.replay()

    return work


WORKLOADS = {"storm": storm, "small": small, "large": large, "graph": graph}


def seconds(work: Work, repeats: int = 9) -> float:
    """The median time of `work`, from an idle GPU to an idle GPU."""
    times = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
