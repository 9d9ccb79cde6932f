"""What the runtime's tests share: a device of their own, and two kernels that can misbehave."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import warpforge
from tests.driving import need
from tests.vortex import linking
from warpforge._backends.vortex import runtime

# One kernel with many modes, as each takes a while to build. All first add 1 to `data[0..n)`.
ADD, READ, WRITE, SPIN, COUNT, PRINT, ASSERT, FOLLOW = range(8)
SOURCE = r"""
__device__ int launches = 40;
__device__ int zeroed;
__global__ void probe(int mode, int* data, int n, volatile int* other) {
    __shared__ volatile int tile[16];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    tile[threadIdx.x % 16] = i;
    if (i < n) data[i] += 1;
    if (i != gridDim.x * blockDim.x - 1) return;
    if (mode == 1) data[0] = *other;
    if (mode == 2) *other = 7;
    if (mode == 4) other[0] = ++launches, other[1] = ++zeroed;
    if (mode == 3 || mode == 5) {
        for (const char* c = "hello\nbye"; *c; ++c) *(volatile char*)0x40 = *c;
    }
    if (mode == 3) while (*other == 0) {}
    if (mode == 6) assert(n < 0);
    if (mode == 7) **(int* volatile*)other = 9;
}
"""
# Built with nothing of WarpForge's, so with no split and join. It runs on one core.
EXIT, DIVERGE, VANISH, SCRIBBLE = range(4)
FOREIGN = r"""
asm(".text; .globl _start; _start: csrr sp, 0xfc3; csrr a0, mscratch; tail kernel_body");
struct Arguments { int mode, code; };
extern "C" void kernel_body(Arguments* given) {
    int mode = given->mode, code = given->code;
    if (mode == 1)
        asm volatile("li t0, 3; .insn r 0x0b, 0, 0, x0, t0, x0;"
                     "csrr t0, 0xcc0; beqz t0, 1f; nop; 1:" ::: "t0");
#ifdef __riscv_atomic
    __atomic_fetch_add(&given->code, 1, __ATOMIC_RELAXED);
#endif
    if (mode == 3) *(volatile int*)kernel_body = 0;
    uintptr_t core;
    asm volatile("csrr %0, 0xcc2" : "=r"(core));
    volatile uint32_t* block = (uint32_t*)(0x80 + 256 * core);
    if (mode != 2 || core != (uintptr_t)code) {
        block[0] = 10 + core, block[4] = 5, block[1] = block[5] = 0;
        block[2] = mode == 0 ? code : 0;
    }
    asm volatile("fence; .insn r 0x0b, 0, 0, x0, x0, x0");
}
"""
_built = {}


@pytest.fixture(autouse=True)
def own_runtimes(monkeypatch):
    """Each test has an empty device, and leaves no worker."""
    monkeypatch.setattr(runtime, "_runtimes", {})
    monkeypatch.delenv("WARPFORGE_VORTEX_COUNTERS", raising=False)
    yield
    for each in runtime._runtimes.values():
        each.machine.end()


@pytest.fixture
def gpu(any_vortex):
    return warpforge.backend("vortex")


def probe(gpu):
    """A device keeps a kernel's variables, so tests can share one."""
    need(shutil.which(linking.GCC), linking.GCC)
    device = gpu.get_device_properties()
    key = device.xlen, device.extensions, device.local_memory_bytes
    if key not in _built:
        _built[key] = gpu.compile(SOURCE)
    return _built[key]


def foreign_file(folder, xlen, *flags):
    isa = ["-march=rv32imf"] if xlen == 32 else ["-march=rv64imfd"]
    flags = [*isa, "-fno-toplevel-reorder", "--param=min-pagesize=0", *flags]
    return linking.link(folder, FOREIGN, xlen=xlen, flags=flags, name="foreign.elf")


def foreign(gpu, folder):
    xlen = gpu.get_device_properties().xlen
    if xlen not in _built:
        _built[xlen] = gpu.load(foreign_file(folder, xlen))
    return _built[xlen]


def put(gpu, values):
    values = np.array(values, np.int32)
    pointer = gpu.malloc(values.nbytes)
    gpu.memcpy(pointer, values)
    return pointer


def get(gpu, pointer, count):
    values = np.empty(count, np.int32)
    gpu.memcpy(values, pointer)
    return values.tolist()


def refusal(call, *arguments, **options):
    with pytest.raises(warpforge.VortexError) as caught:
        call(*arguments, **options)
    return caught.value.code, str(caught.value)


def worker_of(gpu):
    return gpu._runtime.machine.connection


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
