"""What Vortex calls cost, apart from simulating. WARPFORGE_VORTEX names the library."""

import os
import statistics
import time
from collections.abc import Callable

import numpy as np

import warpforge


def measure(name: str, repeats: int, call: Callable[[], object]) -> None:
    times_ms = []
    for _ in range(repeats):
        start_ns = time.perf_counter_ns()
        simulating_ns = getattr(call(), "wall_ns", 0)
        times_ms.append((time.perf_counter_ns() - start_ns - simulating_ns) / 1e6)
    print(f"{name:<36} least {min(times_ms):8.3f} ms, median {statistics.median(times_ms):8.3f} ms")


def main() -> None:
    gpu = warpforge.backend("vortex")
    print(f"{gpu.device_name}; load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    kernel = gpu.compile("__global__ void nothing() {}")
    small, pointer = np.zeros(1024, np.uint8), gpu.malloc(1024)

    def restart() -> None:
        gpu._runtime.machine.end()
        gpu.memcpy(pointer, small)

    measure("malloc and free", 500, lambda: gpu.free(gpu.malloc(1024)))
    measure("copy of 1 KiB to the device", 500, lambda: gpu.memcpy(pointer, small))
    measure("copy of 1 KiB from it", 500, lambda: gpu.memcpy(small, pointer))
    measure("launch", 80, lambda: gpu.launch_kernel(kernel, 1, 1))
    measure("new worker", 20, restart)
    gpu.malloc(16 << 20)
    measure("launch with 16 MiB allocated", 8, lambda: gpu.launch_kernel(kernel, 1, 1))


if __name__ == "__main__":
    main()
