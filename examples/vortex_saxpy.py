"""A HIP host program's steps on Vortex, and what one kernel costs at three sizes of block.

WARPFORGE_VORTEX=/path/to/libvortex.so warpforge run -o runs/saxpy -- python vortex_saxpy.py
warpforge summary runs/saxpy
"""

import numpy as np

import warpforge

SOURCE = """
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


def main() -> None:
    gpu = warpforge.backend("vortex")
    device = gpu.get_device_properties()
    print(device.name)
    saxpy = gpu.compile(SOURCE)

    n = 250
    x, y = np.arange(n, dtype=np.float32), np.ones(n, np.float32)
    device_x, device_y = gpu.malloc(x.nbytes), gpu.malloc(y.nbytes)
    gpu.memcpy(device_x, x)
    for block in (1, device.warp_size, device.max_threads_per_block):
        gpu.memcpy(device_y, y)
        with warpforge.span(f"blocks of {block}"):
            ran = gpu.launch_kernel(saxpy, -(-n // block), block, [2.0, device_x, device_y, n])
        result = np.empty_like(y)
        gpu.memcpy(result, device_y)
        np.testing.assert_array_equal(result, 2 * x + y)
        print(f"blocks of {block:>3}: {ran.cycles:>7,} cycles, {ran.instructions:>7,} instructions")

    try:  # One element too many. The launch fails, and the device goes on.
        gpu.launch_kernel(saxpy, n + 1, 1, [2.0, device_x, device_y, n + 1])
    except warpforge.VortexError as error:
        print(f"error {error.code}, {gpu.get_error_string(error.code)}: {error}")
    gpu.free(device_x)
    gpu.free(device_y)


if __name__ == "__main__":
    main()
