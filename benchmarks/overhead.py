"""What tracing costs a GPU program: WarpForge beside its peers, all with default settings.

    python benchmarks/overhead.py [--rounds 7]

Each measurement is a fresh process: the workloads with the tracer off, then on, and then the storm
again after it has stopped. The tracers take turns, so that drift falls on all of them alike.
"""

import argparse
import contextlib
import ctypes
import json
import multiprocessing
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import triton.profiler as proton
from workloads import WORKLOADS, seconds

import warpforge
from warpforge._capture import build


@contextlib.contextmanager
def nothing(folder: Path) -> Iterator[None]:
    yield


@contextlib.contextmanager
def floor(folder: Path) -> Iterator[None]:
    ctypes.CDLL("libcupti.so.13", ctypes.RTLD_GLOBAL)
    client = ctypes.CDLL(str(folder.parent / "floor.so"))
    assert client.floor_start() == 0
    yield
    assert client.floor_stop() == 0


@contextlib.contextmanager
def ours(folder: Path) -> Iterator[None]:
    with warpforge.trace(folder):
        yield


@contextlib.contextmanager
def triton_proton(folder: Path) -> Iterator[None]:
    proton.start(str(folder / "proton"))
    yield
    proton.finalize()


@contextlib.contextmanager
def torch_profiler(folder: Path) -> Iterator[None]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        yield
    profile.export_chrome_trace(str(folder / "trace.json"))


TRACERS = {
    "No tracer": nothing,
    "Do-nothing CUPTI client": floor,
    "WarpForge": ours,
    "Proton": triton_proton,
    "torch.profiler, CUDA only": torch_profiler,
}


def measure(tracer: str, folder: Path) -> None:
    works = {name: make() for name, make in WORKLOADS.items()}
    for work in works.values():
        seconds(work, 3)
    off = {name: seconds(work) for name, work in works.items()}
    with TRACERS[tracer](folder):
        result = {name: seconds(work) / off[name] for name, work in works.items()}
        stopping = time.perf_counter()
    result["stop_s"] = time.perf_counter() - stopping
    result["after"] = seconds(works["storm"]) / off["storm"]
    result["storm_ms"] = off["storm"] * 1e3
    folder.with_suffix(".json").write_text(json.dumps(result))


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def print_sizes(folders: dict[str, Path]) -> None:
    with warpforge.open(folders["WarpForge"]) as trace:
        kernels, losses = (trace.table(name).num_rows for name in ("kernels", "losses"))
        table, whole = folder_bytes(trace.path / "kernels"), folder_bytes(trace.path)
    print(f"\nWarpForge: {kernels:,} kernels, {losses} losses")
    print(f"Bytes a kernel: {table / kernels:.1f} in the table, {whole / kernels:.1f} in all")
    theirs = folders["torch.profiler, CUDA only"] / "trace.json"
    count = theirs.read_text().count('"cat": "kernel"')
    print(f"torch.profiler: {count:,} kernels, {theirs.stat().st_size / count:.0f} bytes a kernel")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    results: dict[str, list[dict[str, float]]] = {tracer: [] for tracer in TRACERS}
    with tempfile.TemporaryDirectory() as scratch:
        source = str(Path(__file__).with_name("cupti_floor.cpp"))
        flags = ["-O2", "-shared", "-fPIC", *build.include_flags()]
        subprocess.run([*build.compiler(), *flags, source, "-o", f"{scratch}/floor.so"], check=True)
        folders = {}
        for _ in range(rounds):
            for tracer in TRACERS:
                folder = folders[tracer] = Path(tempfile.mkdtemp(dir=scratch))
                # Forked before CUDA starts, to import PyTorch only once.
                process = multiprocessing.get_context("fork").Process(
                    target=measure, args=(tracer, folder)
                )
                process.start()
                process.join()
                results[tracer].append(json.loads(folder.with_suffix(".json").read_text()))
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        print(f"Median (least to most) of {rounds} processes\n")
        columns = list(results["WarpForge"][0])
        print("| Tracer |", " | ".join(columns), "|")
        for tracer, runs in results.items():
            series = [[run[column] for run in runs] for column in columns]
            cells = [f"{statistics.median(s):.3f} ({min(s):.2f}–{max(s):.2f})" for s in series]
            print(f"| {tracer} |", " | ".join(cells), "|")
        print_sizes(folders)


if __name__ == "__main__":
    main()
