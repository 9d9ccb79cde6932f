"""Builds a ROCm of test doubles, and runs the kernels of hip_double.c on the CPU shim."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def build_rocm(root):
    """`root` is for ROCM_PATH, and `root/old` is a HIP 5."""

    def library(path, source, *flags):
        path.parent.mkdir(parents=True, exist_ok=True)
        command = ["cc", "-std=gnu11", "-shared", "-fPIC", *flags, HERE / source, "-o", path]
        subprocess.run([*command, "-pthread", "-ldl"], check=True)

    library(root / "lib/libamdhip64.so", "hip_double.c")
    library(root / "lib/libhipblas.so", "hipblas_double.c")
    library(root / "old/lib/libamdhip64.so", "hip_double.c", "-DHIP_5")
    shutil.copy(root / "lib/libamdhip64.so", root / "lib/libhiprtc.so")
    (kernels := root / "lib/rocblas/library").mkdir(parents=True)
    (kernels / "TensileLibrary_lazy_gfx942.dat").touch()


def launcher(code, entry):
    """The address of the shim's function that runs a grid."""
    from warpforge._backends.templates import shim

    options, _, source = code.partition("\n")
    source = source.removesuffix("\n")
    defines = [option[2:].split("=") for option in options.split() if option.startswith("-D")]
    macros = {name: int(value) for name, value in defines}
    if "-nogpuinc" in options.split():
        function = shim.Kernel(source, entry, macros)._launch
    else:
        function = _plain_module(source, macros).function(entry)
    return ctypes.cast(function, ctypes.c_void_p).value


def _plain_module(source, macros):
    """The suite's files are compiled all at once, which takes a tenth of the time."""
    from warpforge._backends.conformance import on_shim
    from warpforge._backends.templates import shim

    text = suite if source in (suite := on_shim.source()) else source
    return shim.Module(text, re.findall(r'extern "C" __global__ void (\w+)', text), macros)


def runtime():
    """The double that this process has loaded."""
    from warpforge._backends.amd import libraries

    return ctypes.CDLL(libraries.loaded("amdhip64"))


def seen(name, kind=ctypes.c_int):
    return kind.in_dll(runtime(), f"double_{name}").value
