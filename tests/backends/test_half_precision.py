"""bfloat16 and float16, on the CPU backend and on the test double of a GPU."""

import ctypes
import pickle
import types

import numpy as np
import pytest

import warpforge
from tests.doubles.device_double import DeviceDouble, TensorDouble
from tests.driving import rows
from warpforge import Salt, Tier, WarpForgeError
from warpforge._backends import dlpack, operands, reference
from warpforge._backends.dtypes import BFLOAT16, FLOAT16
from warpforge._backends.nvidia import tensor_maps
from warpforge._backends.nvidia.driver import NvidiaDevice
from warpforge._backends.templates import half_plan
from warpforge._backends.templates.plan import Chip


@pytest.fixture(params=["cpu", "double"])
def backend(request):
    device = DeviceDouble()
    return warpforge.backend("cpu") if request.param == "cpu" else device.backend(Tier.PRODUCTION)


def test_an_array_is_rounded_to_nearest_even_and_keeps_its_type(backend):
    values = [257, 259, -1 - 2**-8 - 2**-20, 3.4e38, np.nan, 2**-133]
    array = backend.array(values, dtype="bfloat16")
    expected = np.float32([256, 260, -1 - 2**-7, np.inf, np.nan, 2**-133])
    np.testing.assert_array_equal(np.asarray(array), expected, strict=True)
    assert (array.dtype, backend.array(array).dtype, array.shape) == ("bfloat16", "bfloat16", (6,))
    assert "(6,) of bfloat16" in repr(array)
    assert dlpack.read(array.__dlpack__()).dtype == "bfloat16"
    narrower = backend.array(array, dtype=np.float16)
    assert np.asarray(narrower).dtype == narrower.dtype == np.float16
    assert np.asarray(backend.array(narrower, dtype="float32"))[[1, 5]].tolist() == [260, 0]
    assert float(backend.array(257, dtype="bfloat16")) == 256


@pytest.mark.parametrize(("dtype", "tie"), [("bfloat16", 257), ("float16", 2049)])
def test_float64_is_rounded_once(backend, dtype, tie):
    values = np.array([[tie + 1e-9, -(tie + 2) + 1e-9, tie, 1e300]]).T  # Ties, once float32.
    expected = [[tie + 1], [-(tie + 1)], [tie - 1], [np.inf]]
    assert np.asarray(backend.array(values, dtype)).tolist() == expected
    assert np.asarray(backend.matmul(values, [[1]], dtype=dtype)).tolist() == expected


def test_sums_are_float32_and_the_result_has_the_operands_type(backend):
    a, b = np.ones((2, 515)), np.ones((515, 3))  # A sum in bfloat16 would stop at 256.
    typed = backend.matmul(backend.array(a, "bfloat16"), backend.array(b, "bfloat16"))
    for result in (typed, backend.matmul(a, b, dtype="bfloat16")):
        assert (result.dtype, np.asarray(result).tolist()) == ("bfloat16", [[516] * 3] * 2)
    assert backend.matmul(backend.array(a, "float16"), b, dtype="float16").dtype == np.float16
    assert backend.matmul(a.astype(np.float16), b.astype(np.float16)).dtype == np.float32
    assert np.asarray(backend.matmul(a[:0], b, dtype="bfloat16")).shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda on, h, x: on.matmul(h, on.array(x)), "of one type, and got bfloat16, float32"),
        (lambda on, h, x: on.matmul(h, h, x[0]), "got bfloat16, bfloat16, float32: convert with"),
        (lambda on, h, x: on.matmul(h, h, dtype="float16"), "needs operands of float16, and got"),
        (lambda on, h, x: on.add(x, h), "add needs float32, and got float32, bfloat16: only"),
        (lambda on, h, x: on.relu(h), "relu needs float32, and got bfloat16"),
        (lambda on, h, x: on.partial_sums(h, h, (0, 0)), "partial_sums needs float32"),
        (lambda on, h, x: on.array(x, "int8"), "'int8': it must be one of float32, bfloat16, fl"),
    ],
)
def test_a_wrong_type_is_an_error_with_a_remedy(backend, call, message):
    values = np.ones((2, 2))
    with pytest.raises(WarpForgeError, match=message):
        call(backend, backend.array(values, "bfloat16"), values)


def test_the_cpus_arrays_can_be_shared_and_pickled():
    array = warpforge.backend("cpu").array(np.arange(6).reshape(2, 3).T, "float16")
    assert np.from_dlpack(array).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert DeviceDouble().backend().array(pickle.loads(pickle.dumps(array))).dtype == np.float16


def test_each_tier_records_its_type_and_hopper_its_own_phases(tmp_path):
    device = DeviceDouble()
    backend = device.backend()
    a, b = TensorDouble(np.ones((2, 8), np.float16)), TensorDouble(np.ones((8, 8), np.float16))
    bias = backend.array(np.arange(8) - 10, "float16")
    with warpforge.trace(tmp_path / "t"):
        with backend.instrumentation(Salt.TIMING):
            tuned = backend.matmul(a, b, bias, relu=True)
        with backend.instrumentation(Salt.NONE, tier=Tier.PRODUCTION):
            backend.matmul(a, b)
        with backend.instrumentation(Salt.NONE, tier=Tier.CORRECTNESS):
            naive = backend.matmul(a, b, bias, relu=True)
            device.after_kernel = lambda a, b, bias, c, *rest: ctypes.memset(c, 1, 1)
            backend.matmul(a, b)
    assert np.asarray(tuned).tolist() == np.asarray(naive).tolist() == [[0, 0, *range(6)]] * 2
    query = """select kernels.name, dtype, moved_bytes from operations
        join kernels using (operation_id) order by operation_id"""
    assert rows(tmp_path / "t", query) == [
        ("wf_matmul_hopper", "float16", 208),
        ("blas_matmul", "float16", 192),
        ("wf_matmul_half_naive", "float16", 208),
        ("wf_matmul_half_naive", "float16", 192),
    ]
    query = """select phase from salt_phases
        join kernels using (kernel_id) join operations using (operation_id)
        where dtype = 'float16' and operations.salt = 'timing' and shape = '2x8x8' and share > 0"""
    phases = {phase for (phase,) in rows(tmp_path / "t", query)}
    assert phases == {"setup", "data_wait", "tensor_wait", "epilogue"}
    [(message,)] = rows(tmp_path / "t", "select message from logs where level = 'error'")
    assert "matmul gave 8.0078125 at index (0, 0), where the CPU gives 8 " in message


def test_a_calibration_belongs_to_its_type(tmp_path):
    device = DeviceDouble()
    device.launch = lambda *_: setattr(device, "clock_ns", device.clock_ns + 1000)
    device.elapsed_ns = lambda start, end: 1000
    backend = device.backend()
    square = {name: backend.array(np.ones((8, 8)), name) for name in ("bfloat16", "float16")}
    builds = {backend.calibrate("matmul", array, array).build for array in square.values()}
    assert len(builds) == 2
    with pytest.raises(WarpForgeError, match="relu needs float32"):
        backend.calibrate("relu", square["float16"])


def test_the_tolerance_is_only_what_another_order_could_round_to():
    def agrees(dtype, terms, result):
        arrays = [np.float32([terms]), np.ones((len(terms), 1), np.float32)]
        problem = operands.matmul(*(array.shape for array in arrays), dtype=dtype)
        judged = reference.compute(problem, arrays), reference.tolerance(problem, arrays)
        return reference.mismatch(np.float32([[result]]), *judged, dtype) is None

    assert [agrees(BFLOAT16, [256, 1.5], x) for x in (256, 258, 260)] == [False, True, False]
    assert [agrees(BFLOAT16, [256, 1], x) for x in (256, 258, 260)] == [True, True, False]
    edge = (65472, 65504, np.inf, -np.inf, np.nan)
    assert [agrees(FLOAT16, [65504, 16], x) for x in edge] == [False, True, True, False, False]
    assert [agrees(FLOAT16, [65504, 64], x) for x in edge] == [False, False, True, False, False]


def test_the_driver_is_given_a_map_for_each_matrix_and_makes_it_once():
    encoded, launched = [], []

    def words(address, kind, count):
        return list((kind * count).from_address(address))

    def encode(room, kind, rank, address, sizes, strides, box, steps, *manner):
        wide = words(sizes, ctypes.c_uint64, 2) + words(strides, ctypes.c_uint64, 1)
        narrow = words(box, ctypes.c_uint32, 2) + words(steps, ctypes.c_uint32, 2)
        encoded.append((room % 64, kind, rank, *manner, wide, narrow))
        ctypes.c_uint64.from_address(room).value = address + 1
        return 0

    def launch_kernel(*given):
        pointers = words(given[-2], ctypes.c_uint64, 9)
        launched.append([ctypes.c_uint64.from_address(pointer).value for pointer in pointers])
        return (0,)

    cuda = pytest.importorskip("cuda.bindings.driver")
    function = ctypes.CFUNCTYPE(ctypes.c_int, *tensor_maps.SIGNATURE)(encode)
    device = NvidiaDevice.__new__(NvidiaDevice)
    device._cuda = types.ModuleType("bindings")
    vars(device._cuda).update(vars(cuda), cuLaunchKernel=launch_kernel)
    library = types.SimpleNamespace(cuTensorMapEncodeTiled=function)
    device._tensor_maps = tensor_maps.TensorMaps(library, lambda status: None)
    launch = half_plan.LARGE.launch(5, 16, 24, BFLOAT16, Salt.NONE, Chip("sm_90", 2))
    for _ in range(2):
        device.launch(None, launch, (1 << 40, 200, 300, 400, 5, 16, 24, 1, 500), 1 << 40)
    assert launched == [[(1 << 40) + 1, 201, 300, 401, 5, 16, 24, 1, 500]] * 2
    manner = (
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        cuda.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    common = (0, cuda.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, *manner)
    assert encoded == [
        (*common, [24, 5, 48], [64, 128, 1, 1]),
        (*common, [16, 24, 32], [64, 64, 1, 1]),
        (*common, [16, 5, 32], [64, 16, 1, 1]),
    ]
