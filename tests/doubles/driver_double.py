"""A test double of the CUDA driver, for the real cuda-bindings to load. For a process of its own.

The bindings convert every argument as they would for a GPU, and find each function here by its
name. Kernels are compiled by the real NVRTC, and the PTX double runs the PTX of each cubin.
A copy to the host lands only when the stream is waited for, and new memory is not zero.
"""
# ruff: noqa: N802, RET503  The names are the driver's, and to return nothing is to succeed.

import ctypes
import itertools
import subprocess
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

from tests.doubles.ptx_double import Machine, PtxError
from warpforge._backends.templates import nvrtc

INVALID_VALUE, INVALID_CONTEXT, NOT_FOUND, ILLEGAL_ADDRESS = 1, 201, 500, 700
# By their numbers in cuda.h: the threads and shared memory of a block, warp size, SMs and chip.
_ATTRIBUTES = {1: 1024, 8: 48 << 10, 10: 32, 16: 132, 75: 9, 76: 0}
_FORWARDER = """
void* (*double_find)(const char*);
int cuGetProcAddress_v2(const char* name, void** out, int version, long flags, int* status) {
  *out = double_find(name);
  return 0;
}
"""
_INT, _WORD = POINTER(c_int), POINTER(c_uint64)
_functions = {}


def takes(*types, in_context=True):
    """Lists a driver function with its parameters as cuda.h has them."""

    def listed(function):
        _functions[function.__name__] = function, types, in_context
        return function

    return listed


class Driver:
    def __init__(self, folder):
        path = Path(folder, "libcuda.so.1").absolute()
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
        subprocess.run(command, input=_FORWARDER, text=True, check=True)
        self.machine, self.allocations, self.launches = Machine(), {}, []
        self._depth, self._queued, self._fault, self._kept = 0, [], 0, []
        self._ptx, self._handles, self._numbers = {}, {}, itertools.count(1)
        self._library = ctypes.CDLL(path)
        c_void_p.in_dll(self._library, "double_find").value = self._pointer(
            ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._find)
        )
        compile_source = nvrtc.compile_source

        def compile_and_note(*arguments, **options):
            compiled = compile_source(*arguments, **options)
            self._ptx[compiled.cubin] = compiled.ptx
            return compiled

        nvrtc.compile_source = compile_and_note

    def _pointer(self, kept):
        self._kept.append(kept)
        return ctypes.cast(kept, c_void_p).value

    def _handle(self, thing):
        self._handles[number := next(self._numbers)] = thing
        return number

    def _find(self, name):
        if name.decode() not in _functions:
            return None
        function, types, in_context = _functions[name.decode()]

        def call(*arguments):
            if in_context and not self._depth:
                return INVALID_CONTEXT
            try:
                return function(self, *arguments) or 0
            except Exception as error:  # ctypes would swallow it, and return anything.
                print(f"{name.decode()}: {error!r}")
                return INVALID_VALUE

        return self._pointer(ctypes.CFUNCTYPE(c_int, *types)(call))

    @takes(c_uint, in_context=False)
    def cuInit(self, flags):
        assert flags == 0

    @takes(c_int, _WORD, in_context=False)
    def cuGetErrorString(self, status, text):
        text[0] = self._pointer(ctypes.create_string_buffer(b"as the double says"))

    @takes(_INT, in_context=False)
    def cuDeviceGetCount(self, count):
        count[0] = 1

    @takes(_INT, c_int, in_context=False)
    def cuDeviceGet(self, device, ordinal):
        device[0] = 7

    @takes(_INT, c_int, c_int, in_context=False)
    def cuDeviceGetAttribute(self, value, attribute, device):
        assert device == 7
        value[0] = _ATTRIBUTES[attribute]

    @takes(c_void_p, c_int, c_int, in_context=False)
    def cuDeviceGetName(self, name, size, device):
        ctypes.memmove(name, b"Driver double\0", 14)

    @takes(c_void_p, c_int, in_context=False)
    def cuDeviceGetUuid(self, identity, device):
        ctypes.memset(identity, 1, 16)

    @takes(_WORD, c_int, in_context=False)
    def cuDeviceTotalMem(self, size_bytes, device):
        size_bytes[0] = 1 << 30

    @takes(_WORD, c_int, in_context=False)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = self._handle("context")

    @takes(c_void_p, in_context=False)
    def cuCtxPushCurrent(self, context):
        assert self._handles[context] == "context"
        self._depth += 1

    @takes(_WORD)
    def cuCtxPopCurrent(self, context):
        self._depth -= 1

    @takes(_WORD, c_uint)
    def cuStreamCreate(self, stream, flags):
        stream[0] = self._handle("stream")

    @takes(_WORD, c_void_p)
    def cuMemPoolCreate(self, pool, properties):
        pool[0] = self._handle("pool")

    @takes(c_void_p, c_int, c_void_p)
    def cuMemPoolSetAttribute(self, pool, attribute, value):
        assert self._handles[pool] == "pool"

    @takes(_WORD, c_size_t, c_void_p, c_void_p)
    def cuMemAllocFromPoolAsync(self, address, size_bytes, pool, stream):
        assert size_bytes
        address[0] = self.machine.memory.allocate(size_bytes)
        self.machine.memory.view(address[0], size_bytes).fill(0xFF)
        self.allocations[address[0]] = size_bytes

    @takes(c_uint64, c_void_p)
    def cuMemFreeAsync(self, address, stream):
        del self.allocations[address]
        self.machine.memory.unmap(address)

    @takes(c_uint64, c_void_p, c_size_t, c_void_p)
    def cuMemcpyHtoDAsync(self, address, host, size_bytes, stream):
        ctypes.memmove(self.machine.memory.view(address, size_bytes).ctypes.data, host, size_bytes)

    @takes(c_void_p, c_uint64, c_size_t, c_void_p)
    def cuMemcpyDtoHAsync(self, host, address, size_bytes, stream):
        self._queued.append((host, self.machine.memory.read(address, size_bytes), size_bytes))

    @takes(c_void_p)
    def cuStreamSynchronize(self, stream):
        while self._queued:
            ctypes.memmove(*self._queued.pop(0))
        return self._fault

    @takes(_WORD, c_void_p)
    def cuModuleLoadData(self, module, image):
        def is_there(cubin):  # It reads no further than the first part that differs.
            parts = {at: cubin[at : at + 64] for at in range(0, len(cubin), 64)}
            return all(ctypes.string_at(image + at, len(it)) == it for at, it in parts.items())

        [ptx] = [ptx for cubin, ptx in self._ptx.items() if cubin and is_there(cubin)]
        module[0] = self._handle(self.machine.load(ptx))

    @takes(_WORD, c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        if name.decode() not in self._handles[module].kernels:
            return NOT_FOUND
        function[0] = self._handle((self._handles[module], name.decode()))

    @takes(c_void_p, *[c_uint] * 7, c_void_p, _WORD, c_void_p)
    def cuLaunchKernel(self, function, x, y, z, wide, high, deep, shared, stream, pointers, extra):
        if extra or not (x * y * z and 0 < wide * high * deep <= 1024) or shared > _ATTRIBUTES[8]:
            return INVALID_VALUE
        module, name = self._handles[function]
        sizes = [formal.size_bytes for formal, _ in module.program(name).parameters]
        arguments = [ctypes.string_at(pointers[index], size) for index, size in enumerate(sizes)]
        self.launches.append(name)
        try:
            shape = (x, y, z), (wide, high, deep)
            module.run(name, *shape, *arguments, shared_bytes=shared, tallies=False)
        except PtxError as error:  # As on a GPU, it shows at the next wait, and for good.
            print(f"{name}: {error}")
            self._fault = ILLEGAL_ADDRESS
