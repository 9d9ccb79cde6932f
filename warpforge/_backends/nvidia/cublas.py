"""cuBLAS, by ctypes. It is column-major, so a row-major C = AB is asked for as C' = B'A'."""

import ctypes
import importlib
import math
import threading
from ctypes import c_int, c_void_p

from warpforge._errors import WarpForgeError

_AS_IS = 0  # CUBLAS_OP_N
_FULL_PRECISION = 0  # CUBLAS_DEFAULT_MATH, which never uses TF32.
_SCALARS_ON_HOST, _SCALARS_ON_DEVICE = 0, 1
_ALLOC_FAILED = 3
_SCALARS = (ctypes.c_float * 2)(0, 1)
_ZERO, _ONE = ctypes.addressof(_SCALARS), ctypes.addressof(_SCALARS) + 4
_STRIDED = [c_void_p, c_int]  # An address, and its increment or leading dimension.
_SIGNATURES = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetPointerMode_v2": [c_void_p, c_int],
    "cublasSdot_v2": [c_void_p, c_int, *_STRIDED, *_STRIDED, c_void_p],
    "cublasSgeam": [c_void_p, *[c_int] * 4, c_void_p, *_STRIDED, c_void_p, *_STRIDED * 2],
    "cublasSgemm_v2": [c_void_p, *[c_int] * 5, c_void_p, *_STRIDED * 2, c_void_p, *_STRIDED],
}


def load_library() -> ctypes.CDLL:
    """The copy that the program has loaded, if any; else a wheel's or the toolkit's."""
    try:
        found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
        library = ctypes.CDLL(found.abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise WarpForgeError(
            "Tier.PRODUCTION needs cuBLAS, which could not be loaded: pip install nvidia-cublas, "
            f"or use Tier.OPTIMIZED_OBSERVABLE ({str(error).partition(chr(10))[0]})"
        ) from error
    for name, arguments in _SIGNATURES.items():
        getattr(library, name).argtypes = arguments
    library.cublasGetStatusName.restype = ctypes.c_char_p
    return library


class Cublas:
    """Belongs to the context that is current when it is made."""

    def __init__(self) -> None:
        self._library = load_library()
        self._handle = c_void_p()
        self._lock = threading.Lock()  # The stream and the pointer mode are the handle's state.
        self._state = (0, _SCALARS_ON_HOST)
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetMathMode", self._handle, _FULL_PRECISION)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            cause = self._library.cublasGetStatusName(status).decode()
            remedy = ": the device is out of memory" if status == _ALLOC_FAILED else ""
            raise WarpForgeError(f"{name} failed with {cause}{remedy}")

    def _run(self, name: str, stream: int, scalars: int, *arguments: int) -> None:
        with self._lock:
            if self._state != (stream, scalars):
                self._call("cublasSetStream_v2", self._handle, stream)
                self._call("cublasSetPointerMode_v2", self._handle, scalars)
                self._state = (stream, scalars)
            self._call(name, self._handle, *arguments)

    def add(self, a: int, b: int, c: int, count: int, stream: int) -> None:
        columns = math.gcd(count, 1 << count.bit_length() // 2)  # It works in square tiles.
        rows = count // columns
        sizes, operands = (rows, columns), (_ONE, a, rows, _ONE, b, rows, c, rows)
        self._run("cublasSgeam", stream, _SCALARS_ON_HOST, _AS_IS, _AS_IS, *sizes, *operands)

    def dot(self, a: int, b: int, c: int, count: int, stream: int) -> None:
        self._run("cublasSdot_v2", stream, _SCALARS_ON_DEVICE, count, a, 1, b, 1, c)

    def matmul(self, a: int, b: int, c: int, m: int, n: int, k: int, stream: int) -> None:
        operands = (_ONE, b, n, a, k, _ZERO, c, n)
        self._run("cublasSgemm_v2", stream, _SCALARS_ON_HOST, _AS_IS, _AS_IS, n, m, k, *operands)
