"""Packed arguments, against the bytes that the compiler gives the same values."""

import numpy as np
import pytest

from tests.vortex.linking import constants, link
from warpforge._backends.vortex.elf import load
from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.packing import Address, addresses, pack

SOURCE = """
enum Mode : int8_t { down = -1 };
struct Point { char tag; float* p; }; union Either { int16_t i; float f; };
struct Flags { uint8_t a : 4, b : 4; };
struct All {
  uint32_t grid_dim[3], block_dim[3]; uint64_t shared_mem;
  bool on; float* p; int* null; uint64_t address; int32_t n; uint8_t byte; float f; double d;
  Mode mode; int64_t big; short grid[2][2]; Point point; Either either; Flags flags;
  _Complex float z;
};
extern "C" const All all = {
  {1, 2, 3}, {4, 5, 6}, 64,
  true, (float*)0x1000, 0, 0x2000, -7, 255, 0.1f, 3,
  down, -(1ll << 63), {{1, 2}, {3, -4}}, {9, (float*)0x3000}, {-2}, {1, 2}, {1.5f, -2.0f}};
struct Flat { uint32_t grid_dim[2]; }; struct Bare { int n; };
void kernel_body(All*) {} void use(Flat*, Bare*) {}
"""
VALUES = {
    "on": True,
    "p": Address(0x1000),
    "null": None,
    "address": Address(0x2000),
    "n": -7,
    "byte": 255,
    "f": 0.1,
    "d": 3,
    "mode": -1,
    "big": -(1 << 63),
    "grid": [[1, 2], [3, -4]],
    "point": {"p": Address(0x3000), "tag": 9},
    "either": {"i": -2},
    "flags": b"\x21",
    "z": 1.5 - 2j,
}
SHAPE, ONE = ((1, 2, 3), (4, 5, 6), 64), (1, 1, 1)


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return link(tmp_path_factory.mktemp("packing"), SOURCE).read_bytes()


@pytest.fixture(scope="module")
def program(content):
    return load(content, "all.elf")


@pytest.mark.parametrize("xlen", [32, 64])
def test_the_bytes_are_the_compilers_own(tmp_path, xlen):
    content = link(tmp_path, SOURCE, xlen=xlen).read_bytes()
    program, expected = load(content, "all.elf"), constants(content)["all"]
    assert pack(program, *SHAPE, list(VALUES.values())) == expected
    assert pack(program, *SHAPE, dict(reversed(VALUES.items()))) == expected
    others = {"on": np.True_, "n": np.int64(-7), "f": np.float32(0.1), "d": np.array(3.0)}
    others |= {"grid": np.array(VALUES["grid"]), "point": (9, Address(0x3000)), "address": 0x2000}
    assert pack(program, *SHAPE, VALUES | others) == expected


def test_every_pointer_can_be_found_for_checking():
    assert [each.address for each in addresses(VALUES)] == [0x1000, 0x2000, 0x3000]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("p", 4096, "p (float*) got 4096: give a device pointer from malloc, or None"),
        ("p", np.zeros(4), "got an array of shape (4,): give a device pointer"),
        ("p", Address(1 << 32), "fits in 4 bytes"),
        ("n", 2.0, "n (int32_t) got 2.0: give an integer"),
        ("n", np.float32(2), "give an integer"),
        ("n", "2", "got '2': give an integer"),
        ("n", None, "got None: give an integer"),
        ("n", Address(16), "got a device pointer: give an integer"),
        ("n", 1 << 31, "from -2147483648 to 2147483647"),
        ("byte", -1, "from 0 to 255"),
        ("byte", Address(16), "give an integer"),
        ("on", 2, "True or False"),
        ("f", 1e39, "within ±3.403e+38"),
        ("f", 1j, "give a number"),
        ("f", Address(16), "give a number"),
        ("grid", [[1, 2], [3]], "grid[1] (short int[2]) got [3]: give 2 values"),
        ("point", [9, 5], "point.p (float*) got 5"),
        ("point", [9], "point (Point) takes 2 values (char tag, float* p), and got 1"),
        ("either", {"i": 1, "f": 2}, "a dict with one of i, f"),
        ("flags", [1, 2], "exactly 1 byte"),
    ],
)
def test_a_wrong_value_names_its_argument(program, name, value, message):
    with pytest.raises(VortexError, match=r"^all: argument ") as refusal:
        pack(program, *SHAPE, VALUES | {name: value})
    assert message in str(refusal.value)
    assert refusal.value.code == Status.INVALID_VALUE


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([], r"takes 1 argument \(int n\), and got 0"),
        ([1, 2], "and got 2"),
        ({"m": 1}, "n is missing, 'm' is not one of them"),
        (5, "give a list, or a dict by name, not 5"),
        ("5", "give a list"),
        (np.array([5]), "give a list"),
    ],
)
def test_a_wrong_count_lists_the_arguments(content, values, message):
    with pytest.raises(VortexError, match=message):
        pack(load(content, "bare.elf", struct="Bare"), ONE, ONE, 0, values)


def test_a_shape_that_the_struct_cannot_hold_is_refused(content):
    flat, bare = (load(content, "k.elf", struct=name) for name in ("Flat", "Bare"))
    assert pack(flat, (7, 8, 1), ONE, 0, []) == bytes([7, 0, 0, 0, 8, 0, 0, 0])
    assert pack(bare, ONE, ONE, 0, [1]) == bytes([1, 0, 0, 0])
    for program, shape, message in [
        (flat, ((7, 8, 2), ONE, 0), r"grid_dim of only 2, so it cannot take the grid \(7, 8, 2\)"),
        (flat, ((1 << 32, 1, 1), ONE, 0), "fit in 32 bits"),
        (flat, (ONE, (4, 1, 1), 0), "no leading uint32_t block_dim.* a block of 1"),
        (bare, ((2, 1, 1), ONE, 0), "no leading uint32_t grid_dim.* a grid of 1"),
        (bare, (ONE, ONE, 16), "no leading shared_mem"),
    ]:
        with pytest.raises(VortexError, match=message) as refusal:
            pack(program, *shape, [])
        assert refusal.value.code == Status.INVALID_CONFIGURATION
