"""The libvortex test double shows each of SimX's hazards. With SimX, the same tests run on both."""

import json
import shutil
import signal
import struct
import sys
import textwrap

import pytest

from tests.driving import execute, need

HOST = """
import ctypes, json, os, struct
from ctypes import byref, c_uint64 as U64, c_void_p as Handle

vx = ctypes.CDLL(os.environ["WARPFORGE_VORTEX"])
device, resident = Handle(), Handle()
assert vx.vx_dev_open(byref(device)) == 0

def answer(function, *arguments):
    value = U64()
    assert function(*arguments, byref(value)) == 0
    return value.value

def capability(number):
    return answer(vx.vx_dev_caps, device, number)

def counter(slot, core=0):
    return answer(vx.vx_mpm_query, device, 0xB00 + slot, core)

def upload(name, handle=resident):
    code = open(name + ".bin", "rb").read()
    image = struct.pack("<QQ", 0x80000000, 0x80000000 + len(code) + 64) + code
    return vx.vx_upload_kernel_bytes(device, image, U64(len(image)), byref(handle))

data = Handle()
assert vx.vx_mem_alloc(device, U64(8192), 3, byref(data)) == 0

def launch(name, timeout_ms=60_000):
    vx.vx_mem_free(resident)
    assert upload(name) == 0 and vx.vx_start(device, resident, data) == 0
    return vx.vx_ready_wait(device, U64(timeout_ms))

def words(count):
    into = ctypes.create_string_buffer(4 * count)
    assert vx.vx_copy_from_dev(into, data, U64(0), U64(4 * count)) == 0
    return struct.unpack(f"<{count}I", into)

def say(*values):
    print(json.dumps(values), flush=True)
"""
# `a0` is the data. Words are 32 bits wide in these kernels, which so suit both widths.
PRELUDE = """
.macro mask r;    .insn r 0x0b, 0, 0, x0, \\r, x0;  .endm
.macro warps n, at; .insn r 0x0b, 1, 0, x0, \\n, \\at; .endm
.macro split token, r; .insn r 0x0b, 2, 0, \\token, \\r, x0; .endm
.macro join token; .insn r 0x0b, 3, 0, x0, \\token, x0; .endm
.macro meet id, n; .insn r 0x0b, 4, 0, x0, \\id, \\n; .endm
.macro keep r, all; .insn r 0x0b, 5, 0, x0, \\r, \\all; .endm
.macro four; li t0, 15; mask t0; csrr a0, 0x340; csrr a1, 0xCC0; slli a2, a1, 2; add a2, a2, a0
.endm
.macro report code
    csrr t0, 0xCC2; slli t0, t0, 8; li t1, \\code; sw t1, 0x88(t0); sw zero, 0x8C(t0)
    .irp slot, 0, 2, 3, 15
    csrr t1, 0xB00 + \\slot; sw t1, 0x80 + 8 * \\slot(t0); sw zero, 0x84 + 8 * \\slot(t0)
    .endr
.endm
csrr a0, 0x340
"""


class Bench:
    def __init__(self, library, folder):
        self._library, self.folder = library, folder

    def assemble(self, name, text, xlen):
        need(shutil.which("riscv64-unknown-elf-as"), "Debian's RISC-V binutils")
        march = "-march=rv32imaf_zicsr" if xlen == 32 else "-march=rv64imafd_zicsr"
        source = f"{PRELUDE}\n{text}\nmask zero\n"
        steps = [
            ["as", march, "-mno-relax", "-o", f"{name}.o", "-"],
            ["objcopy", "-Obinary", "-j.text", f"{name}.o", f"{name}.bin"],
        ]
        for tool, *arguments in steps:
            done = execute(f"riscv64-unknown-elf-{tool}", *arguments, input=source, cwd=self.folder)
            assert done.returncode == 0, done.stderr

    def run(self, script, *, status=0, xlen=32, path=None, **kernels):
        for name, text in kernels.items():
            self.assemble(name, text, xlen)
        program = HOST + textwrap.dedent(script) + "\nos._exit(0)"
        environment = {"LD_LIBRARY_PATH": self._library.folder if path is None else path}
        done = execute(sys.executable, "-ISc", program, env=environment, cwd=self.folder)
        assert done.returncode == status, done.stdout + done.stderr
        self.output = done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("[")]


@pytest.fixture
def bench(any_vortex, tmp_path):
    return Bench(any_vortex, tmp_path)


@pytest.fixture
def double(vortex_double, tmp_path):
    return Bench(vortex_double, tmp_path)


def test_a_divergent_branch_aborts_the_process(bench):
    bench.run("launch('k')", k="four; beqz a1, 1f; nop; 1:", status=-signal.SIGABRT)
    assert "divergent branch! PC=0x8000001c" in bench.output


def test_an_unknown_capability_aborts_the_process(bench):
    bench.run("capability(10)", status=-signal.SIGABRT)
    assert "invalid caps id: 10" in bench.output


def test_after_a_fault_the_wait_succeeds_and_the_counters_are_the_last_launchs(bench):
    script = "for name in 'good', 'bad': say(launch(name), counter(0), counter(1), counter(2))"
    good, bad = bench.run(script, good="report 7", bad="auipc t0, 0; sw t0, 0(t0); report 0")
    assert good == bad
    assert (good[0], good[2]) == (0, 7)
    assert "Memory access violation from 0x80000004" in bench.output
    assert "access flags=2" in bench.output


def test_only_a_buffers_rights_make_a_fault(bench):
    script = """
        say(launch('wild'), counter(1), words(2))
        vx.vx_mem_access(data, U64(4), U64(4), 4)
        say(launch('reader'), counter(1))
    """
    wild = "li t0, 0x12340000; lw t1, 0(t0); sw t1, 0(zero); sw t0, 0(a0); report 1"
    said = bench.run(script, wild=wild, reader="lw t0, 4(a0); report 2")
    assert said == [[0, 1, [0x12340000, 0xBAADF00D]], [0, 1]]
    assert "access flags=1" in bench.output


def test_a_vast_range_of_rights_costs_no_memory(bench):
    script = """
        vast = Handle()
        assert vx.vx_mem_reserve(device, U64(1 << 20), U64(1 << 30), 4, byref(vast)) == 0
        for offset, size, rights in (0, 64, 3), (8, 8, 1), (4, 4, 4), (12, 4, 3), (60, 4, 3):
            vx.vx_mem_access(vast, U64(offset), U64(size), rights)
        launch('k')
        resident_pages = int(open('/proc/self/statm').read().split()[1])
        say(counter(1), resident_pages < 50_000)
    """
    kernel = "li s0, 1 << 20; sw s0, 0(s0); lw t0, 8(s0); sw s0, 12(s0); sw s0, 60(s0); report 1"
    assert bench.run(script, k=f"{kernel}; lw t0, 64(s0); report 2") == [[1, True]]
    assert "violation from 0x100040" in bench.output


def test_one_kernel_is_resident_and_a_running_one_is_not_cancelled(bench):
    script = "say(launch('k', 0), upload('k', Handle()))"
    assert bench.run(script, k="li t0, 5; meet zero, t0") == [[-1, -1]]


def test_the_query_of_all_cores_sums_where_the_dump_takes_the_longest(bench, any_vortex):
    if any_vortex.is_double:
        any_vortex.configure(cores=3)
    script = """
        launch('k')
        say([counter(0, core) for core in range(capability(3))], counter(0, -1), counter(2, -1))
        vx.vx_dev_close(device)
    """
    uneven = "csrr t0, 0xCC2; 1: addi t0, t0, -1; bgez t0, 1b; report 0"
    [(each, cycles, instructions)] = bench.run(script, k=uneven)
    assert cycles == sum(each)
    assert f"PERF: instrs={instructions}, cycles={max(each)}, IPC=" in bench.output
    assert (bench.folder / "trace/ramulator.log.ch0").exists()
    assert (bench.folder / "ramulator.stats.log").exists()


def test_counters_past_the_third_need_a_class(bench):
    script = """
        for group in 0, 1:
            vx.vx_dcr_write(device, 5, group)
            say(launch('k'), counter(15) > 0)
    """
    assert bench.run(script, k="lw t0, 0(a0); mv t1, t0; report 0") == [[0, False], [0, True]]


def test_the_driver_is_sought_only_on_the_loaders_path(bench):
    bench.run("", path="", status=1)
    assert "Cannot open library: libvortex-simx.so" in bench.output


def test_local_memory_repeats_before_its_stated_end(bench):
    kernel = "csrr t0, 0xFC3; li t1, 4096; add t2, t0, t1; sw t1, 0(t2); lw t1, 0(t0); sw t1, 0(a0)"
    assert bench.run("say(launch('k'), capability(6), *words(1))", k=kernel) == [[0, 16384, 4096]]


def test_lanes_part_and_join_and_leave_a_loop_one_by_one(bench):
    kernel = """
        four; li s0, 0; andi t1, a1, 1
        split s1, t1; beqz t1, 2f
            srli t2, a1, 1; split s2, t2; beqz t2, 1f; addi s0, s0, 100; 1: join s2
            addi s0, s0, 10
        2: join s1
        li s3, 15; mv t1, a1
        3: addi s0, s0, 1; addi t1, t1, -1; slti t2, t1, 0; xori t2, t2, 1
           keep t2, s3; bnez t2, 3b
        sw s0, 0(a2)
    """
    assert bench.run("launch('k'); say(*words(4))", k=kernel) == [[1, 12, 3, 114]]


# Each warp leaves its number in local memory, and reads its neighbour's.
NEIGHBOURS = """
    li t0, 4; auipc t1, 0; addi t1, t1, 12; warps t0, t1
    csrr a0, 0x340; csrr s0, 0xCC1; csrr s1, 0xFC3; slli s2, s0, 2
    add t0, s1, s2; sw s0, 0(t0)
    li t0, 4; {}
    xori t0, s2, 4; add t0, t0, s1; lw t0, 0(t0); add a0, a0, s2; sw t0, 0(a0)
"""


def test_warps_meet_at_a_barrier_and_one_that_does_not_exist_is_a_fault(bench):
    script = "launch('k'); say(*words(4)); launch('beyond'); say(counter(1))"
    beyond = "report 1; csrr t0, 0xFC1; srli t1, t0, 1; meet t1, t0; report 2"
    said = bench.run(script, k=NEIGHBOURS.format("meet zero, t0"), beyond=beyond)
    assert said == [[1, 0, 3, 2], [1]]


def test_the_double_shows_a_missing_barrier(double):
    [found] = double.run("launch('k'); say(*words(4))", k=NEIGHBOURS.format(""))
    assert 0xBAADF00D in found


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        ("four; auipc t0, 0; slli t1, a1, 2; add t0, t0, t1; jr 16(t0)", "divergent indirect"),
        ("lw t0, 2(a0)", "misaligned"),
        (".insn r 0x53, 0, 1, f0, f0, f0", "illegal instruction"),
        (".rept 4; four; slti t1, a1, 3; split t2, t1; .endr", "stack is full"),
    ],
)
def test_the_double_aborts_where_hardware_may_go_wrong(double, kernel, complaint):
    double.run("launch('k')", k=kernel, status=-signal.SIGABRT)
    assert complaint in double.output


def bits(value):
    return struct.unpack("<I", struct.pack("<f", value))[0]


LEAST, NAN = -(2**31), 0x7FC00000
# What the RISC-V manual says of the corners. t0 and ft0 hold the first operand, and so on.
CORNERS = [
    ("div t2, t0, t1", LEAST, -1, LEAST),
    ("rem t2, t0, t1", -7, 0, -7),
    ("divu t2, t0, t1", 7, 0, -1),
    ("mulh t2, t0, t1", -2, 3, -1),
    ("mulhsu t2, t0, t1", -1, -1, -1),
    ("mulhu t2, t0, t1", -1, -1, -2),
    ("sra t2, t0, t1", -64, 3, -8),
    ("sltu t2, t0, t1", 1, -1, 1),
    ("sb t0, 2000(a0); lb t2, 2000(a0); lbu t1, 2000(a0); add t2, t2, t1", 0x80, 0, 0),
    ("sw t0, 0(a0); amomaxu.w zero, t1, (a0); lw t2, 0(a0)", 5, -1, -1),
    ("fcvt.w.s t2, ft0, rtz", NAN, 0, 2**31 - 1),
    ("fcvt.wu.s t2, ft0, rtz", bits(-3.0), 0, 0),
    ("fcvt.w.s t2, ft0, rmm", bits(-2.5), 0, -3),
    ("fcvt.w.s t2, ft0, rne", bits(2.5), 0, 2),
    ("fclass.s t2, ft0", 0x80000001, 0, 4),
    ("fmin.s ft2, ft0, ft1", 0, 0x80000000, 0x80000000),
    ("fmax.s ft2, ft0, ft1", NAN, bits(-1.0), bits(-1.0)),
    ("fdiv.s ft2, ft0, ft1", 0, 0, NAN),
    ("fadd.s ft2, ft0, ft1, rup", bits(1.0), 1, bits(1.0) + 1),
    ("fcvt.s.wu ft2, t0", -1, 0, bits(2.0**32)),
    ("fnmsub.s ft2, ft0, ft0, ft1", bits(1 + 2**-12), bits(1 + 2**-11), bits(-(2**-24))),
]


def test_arithmetic_at_its_corners(bench):
    kernel = ""
    for index, (operation, a, b, _) in enumerate(CORNERS):
        a, b = ((value + 2**31) % 2**32 - 2**31 for value in (a, b))
        kernel += f"li t0, {a}; li t1, {b}; fmv.w.x ft0, t0; fmv.w.x ft1, t1; {operation}\n"
        kernel += f"{'fsw ft2' if 'ft2' in operation else 'sw t2'}, {4 + 4 * index}(a0)\n"
    [found] = bench.run(f"launch('k'); say(*words({len(CORNERS) + 1})[1:])", k=kernel)
    operations = [corner[0] for corner in CORNERS]
    expected = {operation: result % 2**32 for operation, _, _, result in CORNERS}
    assert dict(zip(operations, found, strict=True)) == expected


def test_a_long_arithmetic_shift_is_a_logical_one_after_2_2(bench, any_vortex):
    if any_vortex.is_double:
        any_vortex.configure(xlen=64)
    [[is_wide]] = bench.run("say(capability(7) >> 31 & 1)")
    if not is_wide or b"coalescer misses" not in any_vortex.path.read_bytes():
        pytest.skip("needs an RV64 SimX later than 2.2")
    kernel = "li t0, -1; srai t1, t0, 40; sw t1, 0(a0); srai t1, t0, 31; sd t1, 8(a0)"
    said = bench.run("launch('k'); say(*words(4)[::3])", k=kernel, xlen=64)
    assert said == [[2**24 - 1, 2**32 - 1]]


def test_the_double_is_shaped_by_its_settings(double, vortex_double):
    vortex_double.configure(cores=2, warps=8, threads=32, xlen=64, version="2.2")
    script = "launch('k'); say(*map(capability, (1, 2, 3)), *words(2)); capability(8)"
    kernel = "li t0, -1; srli t0, t0, 8; sd t0, 0(a0)"
    said = double.run(script, k=kernel, xlen=64, status=-signal.SIGABRT)
    assert said == [[32, 8, 2, 2**32 - 1, 2**24 - 1]]


def test_the_double_fails_a_call_once_when_told_and_logs_both(double, vortex_double):
    vortex_double.once("fail", "vx_dcr_write")
    said = double.run("say(vx.vx_dcr_write(device, 5, 1), vx.vx_dcr_write(device, 5, 2))")
    assert said == [[-1, 0]]
    assert [call.second for call in vortex_double.calls("vx_dcr_write")] == [1, 2]


def test_the_double_of_version_3_cannot_be_called(double, vortex_double):
    vortex_double.configure(version=3)
    double.run("", status=-signal.SIGABRT)
    assert "vx_dev_open of an unsupported libvortex was called" in double.output
