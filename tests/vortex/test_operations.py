"""The operations that every backend has, on the double and on SimX, against the CPU's."""

import copy

import numpy as np
import pytest

import warpforge
from tests.driving import rows
from warpforge._backends import reference

random = np.random.default_rng(0)


def whole(*shape):
    """Sums of these are exact in any order."""
    return random.integers(-8, 9, shape).astype(np.float32)


ODD = np.array([np.nan, -np.inf, np.inf, -0.0, 1e-40, -1e-40, 3e38], np.float32)
CALLS = [
    ("add", (whole(5, 9), whole(9, 5).T), {}),
    ("add", (ODD, ODD), {}),
    ("add", (2, 3), {}),
    ("add", (whole(0, 3), whole(0, 3)), {}),
    ("relu", (np.append(ODD, whole(30)),), {}),
    ("dot", (whole(203), whole(203)), {}),
    ("dot", ([], []), {}),
    ("matmul", (whole(5, 7), whole(7, 9)), {}),
    ("matmul", (whole(5, 3), whole(3, 9), whole(9)), {"relu": True}),
    ("matmul", (whole(2, 0), whole(0, 3), whole(3)), {}),
    ("matmul", (whole(3, 4) * 37, whole(4, 3) * 1.01), {"dtype": "bfloat16"}),
    ("matmul", (whole(3, 4) * 37, whole(4, 3) * 11), {"dtype": "float16"}),
    ("partial_sums", (whole(6), whole(6)), {}),
    ("partial_sums", (whole(3, 4), whole(4, 5), (2, 3)), {}),
]


def test_results_are_the_cpus(any_vortex):
    if any_vortex.is_double:
        any_vortex.configure(cores=2)  # So that `dot` has sums to join.
    gpu, cpu = warpforge.backend("vortex"), warpforge.backend("cpu")
    for name, values, options in CALLS:
        result, expected = (getattr(each, name)(*values, **options) for each in (gpu, cpu))
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), name
        np.testing.assert_array_equal(np.asarray(result), np.asarray(expected), name, strict=True)


def test_an_array_stays_on_the_device_until_it_is_dropped(any_vortex, tmp_path):
    gpu = warpforge.backend("vortex")
    gpu.synchronize()  # It frees what earlier tests have dropped.
    with warpforge.trace(tmp_path / "trace"):
        a = gpu.array([1, -2, 3])
        total = warpforge.backend("vortex", tier=warpforge.Tier.PRODUCTION).add(a, a)
        assert np.asarray(gpu.relu(total)).tolist() == [2, 0, 6]
        with pytest.raises(TypeError, match=r"numpy\.asarray"):
            copy.copy(a)
        del a, total
        gpu.synchronize()
    calls = dict(rows(tmp_path / "trace", "select name, count(*) from api_calls group by 1"))
    assert [calls[f"vortex.{name}"] for name in ("malloc", "free", "memcpy")] == [3, 3, 2]
    query = """select o.name, tier, k.name from operations o join kernels k using (operation_id)
        order by k.start_ns"""
    assert rows(tmp_path / "trace", query) == [
        ("add", "production", "add"),
        ("relu", "optimized_observable", "relu"),
    ]


def test_the_correctness_tier_reports_a_result_that_differs(vortex_double, monkeypatch, capfd):
    gpu = warpforge.backend("vortex", tier=warpforge.Tier.CORRECTNESS)
    gpu.add([1, 2], [3, 4])
    assert "gave" not in capfd.readouterr().err
    monkeypatch.setattr(reference, "compute", lambda *_: np.array([4, 7], np.float32))
    gpu.add([1, 2], [3, 4])
    assert "add gave 6 at index (1,), where the CPU gives 7" in capfd.readouterr().err


def test_what_cannot_be_done_is_an_error(vortex_double):
    gpu = warpforge.backend("vortex")
    with pytest.raises(warpforge.WarpForgeError, match=r"one shape, and got \(1,\) and \(2,\)"):
        gpu.add([1], [1, 2])
    with pytest.raises(warpforge.WarpForgeError, match="only matmul takes half precision"):
        gpu.relu(gpu.array([1], dtype="float16"))
    with pytest.raises(warpforge.VortexError, match="no salt to calibrate"):
        gpu.calibrate("relu", [1])
