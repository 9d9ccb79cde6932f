"""frameworks.py WORKLOAD RESULT [--torch-profiler]

Warms a workload up, then runs it between two points in time, which it writes to RESULT.
It does not import WarpForge. With --torch-profiler, RESULT gets that tool's kernels instead.
"""

import ctypes
import json
import os
import sys
import time


def _training():
    import torch

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).cuda()
    return torch, model, torch.randn(16, 256, 512, device="cuda")


def _step_of(torch, model, parameters):
    optimizer = torch.optim.AdamW(parameters, fused=True, capturable=True)

    def step(batch):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()

    return step


def eager():
    torch, model, batch = _training()
    step = _step_of(torch, model, model.parameters())
    return lambda: step(batch), torch.cuda.synchronize


def compiled():
    torch, _, batch = _training()
    layers = torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.LayerNorm(2048)
    model = torch.nn.Sequential(*layers).cuda()
    step = _step_of(torch, torch.compile(model), model.parameters())
    return lambda: step(batch), torch.cuda.synchronize


def graphs():
    torch, model, batch = _training()
    step = _step_of(torch, model, model.parameters())
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step(batch)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(batch)
    return graph.replay, torch.cuda.synchronize


def data_loader():
    torch, model, _ = _training()
    step = _step_of(torch, model, model.parameters())
    data = torch.randn(32, 256, 512)

    def epoch():  # Each one forks new workers.
        for batch in torch.utils.data.DataLoader(data, 16, num_workers=2, pin_memory=True):
            step(batch.cuda(non_blocking=True))

    return epoch, torch.cuda.synchronize


def two_ranks():
    torch, model, batch = _training()
    torch.distributed.init_process_group("gloo")  # NCCL will not put two ranks on one GPU.
    step = _step_of(torch, torch.nn.parallel.DistributedDataParallel(model), model.parameters())
    return lambda: step(batch), torch.cuda.synchronize


def triton_kernel():
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl

    @triton.jit
    def scale(values, size: tl.constexpr):
        at = values + tl.program_id(0) * size + tl.arange(0, size)
        tl.store(at, tl.load(at) * 0.5 + 1)

    values = torch.randn(1 << 25, device="cuda")
    return lambda: scale[(1 << 15,)](values, 1024), torch.cuda.synchronize


def cupy():
    import cupy

    matrix = cupy.random.rand(2048, 2048, dtype="float32")
    return lambda: cupy.tanh(matrix @ matrix).sum(axis=0), cupy.cuda.runtime.deviceSynchronize


def jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"  # Both runs must pick the same kernels.
    import jax

    matrix = jax.random.normal(jax.random.key(0), (2048, 2048))
    gradient = jax.jit(jax.grad(lambda m: jax.numpy.tanh(m @ m).sum()))
    return lambda: gradient(matrix).block_until_ready(), lambda: None


def nvcc_library():
    library = ctypes.CDLL(os.environ["SCENES_LIBRARY"])
    return library.saxpy_round, lambda: None


def main(workload, result, *flags):
    if flags:
        import torch
    work, wait = globals()[workload]()

    def repeat(times):
        for _ in range(times):
            work()
        wait()

    repeat(3)
    if flags:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            time.sleep(0.05)
            repeat(10)
            time.sleep(0.05)
        profile.export_chrome_trace(f"{result}.{os.getpid()}.chrome")
        with open(f"{result}.{os.getpid()}.chrome") as file:
            events = json.load(file)["traceEvents"]
        found = [[e["name"], e["dur"] * 1000] for e in events if e.get("cat") == "kernel"]
    else:
        time.sleep(0.05)
        found = [time.time_ns()]
        time.sleep(0.05)
        repeat(10)
        time.sleep(0.05)
        found.append(time.time_ns())
    with open(f"{result}.{os.environ.get('RANK', 'only')}", "w") as file:
        json.dump(found, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
