"""Allocations and copies, on the double and on SimX."""

import itertools
import random
import types

import numpy as np
import pytest

import warpforge
from tests.vortex.hosting import get, put, refusal, worker_of
from tests.vortex.hosting import gpu as gpu
from tests.vortex.hosting import own_runtimes as own_runtimes
from warpforge._backends.vortex import memory


def test_copies_of_every_kind_at_any_offset_reach_the_device(gpu):
    expected = np.random.default_rng(0).integers(0, 256, 1001, np.uint8)
    pointer, found = gpu.malloc(1001), bytearray(1001)
    gpu.memcpy(found, pointer)
    assert found == bytes(1001)
    gpu.memcpy(pointer, expected)
    gpu.memcpy(pointer + 63, b"abcdef", 3)
    gpu.memset(pointer + 998, 0xEE, 3)
    gpu.memcpy(pointer + 110, pointer + 100, 50)
    gpu.memcpy(pointer + 500, np.arange(8, dtype=np.uint8)[::2])
    expected[63:66], expected[998:] = list(b"abc"), 0xEE
    expected[110:160], expected[500:504] = expected[100:150].copy(), [0, 2, 4, 6]
    pointer._allocation.shadow[:] = 0  # So what follows can come only from the device.
    gpu.memcpy(found, pointer)
    assert found == expected.tobytes()
    gpu.memcpy(found, pointer + 70 - 7, 3)
    assert found[:4] == b"abc" + expected[3].tobytes()


def test_a_copy_larger_than_a_message_is_whole(gpu):
    values = np.arange((1 << 20) + 999, dtype=np.int32)
    found = np.empty_like(values)
    gpu.memcpy(found, put(gpu, values))
    assert np.array_equal(found, values)


def test_a_small_copy_does_not_send_a_large_allocation(vortex_double):
    gpu = warpforge.backend("vortex")
    pointer, before = gpu.malloc(1 << 24), len(vortex_double.calls("vx_copy_to_dev"))
    gpu.memcpy(pointer + 400, np.int32(7))
    assert get(gpu, pointer + 396, 3) == [0, 7, 0]
    assert len(vortex_double.calls("vx_copy_to_dev")) == before


def test_bad_copies_are_refused_and_change_nothing(gpu):
    pointer = put(gpu, [1, 2, 3, 4])
    for arguments, words in [
        ((pointer, bytes(17)), "17 bytes at offset 0, which is not inside the allocation of 16"),
        ((pointer - 1, bytes(1)), "at offset -1"),
        ((bytearray(8), pointer + 12), "the source is 8 bytes at offset 12"),
        ((pointer, bytes(4), 8), "size_bytes is 8, and the source has 4"),
        ((pointer, bytes(4), -1), "size_bytes is -1"),
        ((pointer, pointer), "needs size_bytes"),
        ((bytes(4), pointer), "read-only"),
        ((np.zeros(4, np.int32)[::2], pointer), "not contiguous"),
        ((pointer, [1, 2]), "the source is of type list"),
        ((pointer, np.array([None])), "Python objects"),
        ((bytearray(4), bytes(4)), "at least one must be a pointer"),
    ]:
        code, message = refusal(gpu.memcpy, *arguments)
        assert (code, words in message) == (1, True), message
    assert "byte is 256" in refusal(gpu.memset, pointer, 256, 4)[1]
    assert "not inside" in refusal(gpu.memset, pointer + 1, 0, 16)[1]
    assert get(gpu, pointer, 4) == [1, 2, 3, 4]


def test_a_freed_pointer_is_refused_even_when_its_address_is_used_again(gpu):
    old = put(gpu, [1])
    assert "at offset 2" in refusal(gpu.free, old + 2)[1]
    assert "of type int" in refusal(gpu.free, old.address)[1]
    gpu.free(old)
    gpu.free(None)
    new = gpu.malloc(4)
    assert new.address == old.address
    for call in [(gpu.free, old), (gpu.memcpy, old, bytes(4)), (gpu.memset, old, 1, 4)]:
        code, message = refusal(*call)
        assert (code, "has been freed" in message) == (17, True)
    assert get(gpu, new, 1) == [0]


def test_memory_runs_out_before_the_kernels_place(gpu):
    first = gpu.malloc(1 << 30)
    code, message = refusal(gpu.malloc, 1 << 30)
    assert (code, "1,073,741,824 are in use" in message) == (2, True)
    assert gpu.get_error_string(code) == "the device is out of memory"
    assert refusal(gpu.malloc, 1 << 70)[0] == 2
    assert [refusal(gpu.malloc, size)[0] for size in (-1, 1.5, "4", True)] == [1] * 4
    gpu.free(first)
    assert gpu.malloc((1 << 31) - (1 << 20)).address == first.address
    gpu.free(gpu.malloc(0))


def test_a_pointer_of_another_device_is_refused(vortex_double):
    pointer = warpforge.backend("vortex").malloc(4)
    assert get(warpforge.backend("vortex"), pointer, 1) == [0]
    vortex_double.configure(driver="rtlsim")
    assert "on another device" in refusal(warpforge.backend("vortex").free, pointer)[1]


def test_allocations_never_touch_and_holes_join():
    facts = {"xlen": 32, "cores": 1, "warps_per_core": 4, "warp_size": 4, "memory_bytes": 1 << 32}
    heap, chance = memory.Heap(types.SimpleNamespace(**facts)), random.Random(1)
    whole = list(heap._holes)
    for _ in range(600):
        if (live := list(heap)) and chance.random() < 0.45:
            heap.free(chance.choice(live))
        else:
            assert heap.allocate(chance.randrange(3000)).address % 256 == 0
        places = sorted((each.address, each.address + each.size_bytes) for each in heap)
        assert all(start - end >= 256 for (_, end), (start, _) in itertools.pairwise(places))
        assert all(start > memory.HEAP_START for start, _ in places)
    for each in list(heap):
        heap.free(each)
    assert heap._holes == whole


@pytest.mark.parametrize("mishap", ["fail", "abort"])
def test_memory_outlasts_a_worker_that_fails_in_a_copy(vortex_double, mishap):
    gpu = warpforge.backend("vortex")
    pointer, worker = put(gpu, [5, 6]), worker_of(gpu)
    vortex_double.once(mishap, "vx_copy_from_dev")
    message = refusal(get, gpu, pointer, 2)[1]
    assert {"fail": "vx_copy_from_dev returned", "abort": "Vortex aborted"}[mishap] in message
    assert not worker.is_alive
    gpu.memset(pointer, 0, 4)
    assert get(gpu, pointer, 2) == [0, 6]
