"""The compile step and `warpforge kernel build`, with Debian's RISC-V GCC and no device."""

import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.driving import cli_here, need
from warpforge import VortexError
from warpforge._backends.vortex import (
    building,
    building_entry,
    building_variables,
    divergence,
    elf,
    exits,
    toolchain,
)
from warpforge._backends.vortex.building import Target
from warpforge._resources import resource

GCC = "riscv64-unknown-elf-g++"
RV32 = Target(32, "imf")
STORE = "__global__ void store(int* out) { *out = 1; }"


@pytest.fixture(autouse=True)
def _compiler_and_empty_cache(monkeypatch, tmp_path):
    need(shutil.which(GCC), GCC)
    monkeypatch.delenv(toolchain.VARIABLE, raising=False)
    monkeypatch.setenv("WARPFORGE_CACHE", str(tmp_path / "cache"))


def build(source, entry=None, *, path="mine.hip", target=RV32, options=()):
    return building.build(source, path=str(path), entry=entry, target=target, options=options)


def refusal(*arguments, **options):
    with pytest.raises(VortexError) as raised:
        build(*arguments, **options)
    return str(raised.value)


def kernels_in(source):
    return building_entry.kernels_in(source.replace("__global__", "__wf_kernel__"))


@pytest.mark.parametrize(
    ("declared", "names"),
    [
        ("void", ()),
        ("const float* __restrict__ a, unsigned long long n", ("a", "n")),
        ("float*, unsigned int, const Pair, struct Pair, ns::Pair", (None,) * 5),
        ("Pair const p, struct Pair q, ::ns::Pair r, typename T::U s", ("p", "q", "r", "s")),
        ("Map<int, Of<a, (1 > 2)>> map, float (*rows)[N], float all[N]", ("map", "rows", "all")),
        ("float (*)[N], int (*)(int x), int (*f)(int x, int y)", (None, None, "f")),
        ("int a = 1 << 2, int = b, char c = ',', Pair d = {1, 2}", ("a", None, "c", "d")),
        ("[[maybe_unused]] int a, __attribute__((unused)) decltype(a + z) b", ("a", "b")),
    ],
)
def test_parameter_names_are_read_from_any_declaration(declared, names):
    (kernel,) = kernels_in(f"__global__ void k({declared}) {{}}")
    assert kernel.parameters == names


MANY = r"""
__global__ void first(int);
const char* text = "__global__ void quoted() {", *raw = R"x(__global__ void raw() { " })x";
namespace a::b { struct S { int f() { return '}'; } }; namespace { void __global__ inner() {} } }
extern "C" { __global__ __attribute__((aligned(4))) void first(int n) {} }
template <typename T, int N = 2> static __global__ void generic(T* t) {}
template <> __global__ void generic<char, 1>(char* t) {}
__global__ void twice(int) {}
__global__ void twice(float) {}
"""


def test_a_kernel_is_chosen_by_name_or_the_error_lists_them():
    kernels = kernels_in(MANY)
    assert [k.name for k in kernels] == ["a::b::inner", "first", "generic", "twice", "twice"]
    assert building_entry.choose(kernels, "inner", "f")[1] == "a::b::inner"
    assert building_entry.choose(kernels, "generic<int, 4>", "f")[1] == "generic<int, 4>"
    for entry, words in [
        (None, "several kernels: name one of a::b::inner, first, generic, twice$"),
        ("firs", "no kernel 'firs': name one of"),
        ("first(); int x", "no kernel"),
        ("twice", "twice is overloaded"),
        ("generic", "generic is a template: name it as generic<"),
        ("first<1>", "first is not a template"),
    ]:
        with pytest.raises(VortexError, match=words):
            building_entry.choose(kernels, entry, "f")


def test_arguments_keep_their_names_and_types_whatever_they_are_called():
    source = """
    #include <cstdint>
    struct Box { char tag; double size; };
    __global__ void other(int* p) { __shared__ int unused[50]; atomicAdd(p, unused[*p]); }
    namespace ns {
    template <typename T, int N>
    __global__ void odd(const T* in, int32_t grid_dim, short, char arg2, Box box, float4 v,
                        T* out) {
      __shared__ T tile[N];
      tile[threadIdx.x] = *in;
      __syncthreads();
      *out = tile[grid_dim];
    }}
    #define box 1 /"""
    program = elf.load(build(source, "odd<float, 8>", target=Target(64, "imfd")), "odd.elf")
    assert (program.name, program.xlen) == ("ns::odd<float, 8>", 64)
    assert program.static_shared_bytes == 32
    assert [(a.name, a.offset, a.size, a.pointer) for a in program.layout.arguments] == [
        ("in", 32, 8, True),
        ("grid_dim_", 40, 4, False),
        ("arg2_", 44, 2, False),
        ("arg2", 46, 1, False),
        ("box", 48, 16, False),
        ("v", 64, 16, False),
        ("out", 80, 8, True),
    ]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("*p = nowhere;", r"mine.hip:3:\d+: error: 'nowhere' was not declared"),
        ("atomicAdd(p, 1);", r"mine.hip:3:\d+: error: .* no atomics: .* the A extension"),
        ("*p = sqrt(double(*p));", r"mine.hip:3:\d+: error: .* no double precision"),
        ("int elsewhere(); *p = elsewhere();", r"(?s)no library.*mine.hip:3: undefined reference"),
        ("volatile int big[3000]; big[*p] = 1;", r"(?s)8 KiB of stack.*mine.hip:\d"),
        ("char some[*p]; *p = some[1];", r"(?s)a fixed size.*mine.hip:3"),
        ("__shared__ int zero = 0; *p = zero++;", "mine.hip:3: zero is __shared__, and so cannot"),
        ("struct A { int n = 0; }; __shared__ A a; *p = a.n++;", ":\na __shared__ variable cannot"),
        ("}\nvoid host() { k<<<1, 1>>>(0);", r"(?s)only device code.*mine.hip:4"),
    ],
)
def test_an_error_points_at_the_users_line(body, words):
    message = refusal(f"// One.\n__global__ void k(int* p) {{\n{body}\n}}")
    assert message.startswith("mine.hip does not build for Vortex")
    assert re.search(words, message), message


def test_frames_are_added_up_without_optimisation_too():
    frame = "volatile int a[1500]; a[0] = 1;"
    source = f"void f() {{ {frame} }} __global__ void k() {{ {frame} f(); }}"
    assert re.search(r"needs 12\d\d\d bytes of stack", refusal(source, options=["-O0"]))


USED_BY_BOTH = "__global__ void k() { v; } __global__ void other() { v; }"


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("__shared__ float a[N < 2 ? 1 : N], v{};", "is __shared__"),
        ("__shared__ struct { int n; } v = {};", "is __shared__"),
        ("__device__ __shared__ Of<int, 2> v;" + USED_BY_BOTH, None),
        ("__constant__ int v[4];" + USED_BY_BOTH, "has no value"),
        ("__device__ __constant__ int v[] = {1, 2};" + USED_BY_BOTH, None),
        ("__constant__ int v[4]; __global__ void other() { v; }", None),
        ("__device__ int v;" + USED_BY_BOTH, "is used by k and other"),
        ("__device__ const int* v;" + USED_BY_BOTH, "is used by k and other"),
        ("const __device__ int v[] = {1};" + USED_BY_BOTH, None),
        ("__device__ S& operator=(S v) {}" + USED_BY_BOTH, None),
        ("__device__ int v; __global__ void k() { v; } __global__ void j(int v) { v; }", None),
        ("__device__ int v; __global__ void k() { v; } __global__ void j() { s.v; }", None),
        (
            "__device__ int v; __device__ int f() { return v; }"
            "__global__ void k() { v; } __global__ void j() { s.f(); }",
            "is used by j and k",
        ),
    ],
)
def test_a_variable_that_would_not_behave_as_in_hip_is_refused(source, problem):
    marked = re.sub(r"__(shared|constant|device)__", r"__wf_\1__", source)
    marked = '# 7 "f"\n' + marked.replace("__global__", "__wf_kernel__")
    found = list(building_variables.problems(marked, building_entry.Kernel("k", (), False, "")))
    assert len(found) == bool(problem)
    assert all(line.startswith(f"f:7: v {problem}") for line in found)


def test_a_library_cannot_call_the_source_or_shift_as_simx_cannot(tmp_path):
    (tmp_path / "lib.s").write_text(
        ".globl back, shift\n.section .text.a\nback: tail mine\n"
        ".section .text.b\nshift: srai a0, a0, 32\nret\n"
    )
    assemble = [GCC, "-march=rv64imfd", "-c", "lib.s", "-o", "lib.a"]
    subprocess.run(assemble, cwd=tmp_path, check=True)
    source = """extern "C" {
        int back(int), shift(int);
        __attribute__((externally_visible)) int mine(int x) { return x + threadIdx.x; }
        __global__ void k(int* p) { *p = CALL(*p); } }"""
    for called, words in [("back", "undefined reference to `mine'"), ("shift", "`srai` by 32")]:
        options = [f"-DCALL={called}", str(tmp_path / "lib.a")]
        assert words in refusal(source, target=Target(64, "imfd"), options=options)


def test_a_file_with_no_kernel_says_so_unless_it_has_a_worse_fault():
    assert refusal("int f() { return 1; }") == "mine.hip defines no __global__ function"
    assert "mine.hip:1:" in refusal("__global__ void k(int* p {}")
    assert "is not text" in refusal("\x7fELF\0")


def test_the_cache_is_used_until_anything_that_shapes_the_kernel_changes(tmp_path, monkeypatch):
    folder = tmp_path / 'a "b\\ é'
    folder.mkdir()
    rewritten, rewrite = [], divergence.rewrite
    monkeypatch.setattr(divergence, "rewrite", lambda *a: rewritten.append(1) or rewrite(*a))

    def built(value, *options):
        (folder / "value.h").write_text(f"#define VALUE {value}\n")
        source = '#include "value.h"\n' + STORE.replace("1", "VALUE")
        return build(source, path=folder / "k.hip", options=options)

    first = built("1")
    assert (built("1"), len(rewritten)) == (first, 1)
    assert built("T", "-D", "T=2") != first
    monkeypatch.setattr(building, "_own_digest", lambda: "of a later WarpForge")
    assert (built("1"), len(rewritten)) == (first, 3)


# Answers as a clang does, drops the options that only clang has, and leaves the work to GCC.
CLANG_DOUBLE = """#!{python} -IS
import os, sys
words = sys.argv[1:]
print(*words, file=open(sys.argv[0] + ".log", "a"), flush=True)
if words == ["--version"]:
    print("clang version 0 (a test double)")
elif words[-1] == "-":
    if not {native}:
        print("'+vortex' is not a recognized feature for this target", file=sys.stderr)
else:
    clangs = ("--target", "-Xclang", "-target-", "+vortex", "-fstandalone", "-fno-addrsig",
              "-ferror-limit", "-fuse-ld", "-Werror=frame", "+zicond", "-mllvm", "-disable-")
    os.execvp("{gcc}", ["{gcc}", "-fno-tree-loop-distribute-patterns",
                        *(word for word in words if not word.startswith(clangs))])
"""


def clang_double(folder, monkeypatch, *, native):
    path = folder / "clang double"
    path.write_text(CLANG_DOUBLE.format(python=sys.executable, native=native, gcc=GCC))
    path.chmod(0o755)
    monkeypatch.setenv(toolchain.VARIABLE, str(path))
    return Path(f"{path}.log")


def test_vortexs_own_clang_handles_divergence_itself(tmp_path, monkeypatch):
    log = clang_double(tmp_path, monkeypatch, native=True)
    monkeypatch.delattr(divergence, "rewrite")
    content = build("__global__ void k(int* p) { if (threadIdx.x) *p = 1; __syncthreads(); }")
    assert [argument.name for argument in elf.load(content, "k").layout.arguments] == ["p"]
    (compiling,) = [line for line in log.read_text().splitlines() if " -c -fdebug" in line]
    for flag in ("-Xclang +vortex", "-Xclang +zicond", "-mllvm -disable-loop-idiom-all"):
        assert flag in compiling


def test_a_clang_that_ignores_the_feature_is_a_stock_one(tmp_path, monkeypatch):
    clang_double(tmp_path, monkeypatch, native=False)
    assert (toolchain.find().is_clang, toolchain.find().native) == (True, False)


def test_a_compiler_that_is_missing_wrong_or_stuck_is_named(tmp_path, monkeypatch):
    stuck = tmp_path / "stuck"
    stuck.write_text("#!/bin/sh\nsleep 600\n")
    stuck.chmod(0o755)
    for named, words in [
        ("/nowhere/g++", "WARPFORGE_VORTEX_CXX is '/nowhere/g++', which is not a program"),
        ("true -O1", "true does not compile for RISC-V"),
    ]:
        monkeypatch.setenv(toolchain.VARIABLE, named)
        assert words in refusal(STORE)
    monkeypatch.setenv(toolchain.VARIABLE, str(stuck))
    monkeypatch.setattr(toolchain, "TIMEOUT_S", 0.05)
    assert "stuck did not finish in 0.05 s" in refusal(STORE)
    monkeypatch.delenv(toolchain.VARIABLE)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "no RISC-V C++ compiler was found: install one (Debian: " in refusal(STORE)


def test_every_exit_code_of_the_header_has_a_sentence():
    text = Path(resource("kernels", "vortex", "machine.h")).read_text()
    codes = [int(code, 16) for code in re.findall(r"#define WF_EXIT_\w+ (0x\w+)", text)]
    assert len({exits.explain(code) for code in codes} - {None}) == len(codes) > 0
    assert (exits.explain(0), exits.explain(-1), exits.explain(7)) == (None, None, None)


def test_the_command_builds_a_file(tmp_path):
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers" / "kind.h").write_text("typedef KIND Kind;")
    (tmp_path / "k.hip").write_text(f"#include <kind.h>\n{STORE}\n__global__ void b(Kind x) {{}}")
    options = ["--name", "b", "--xlen", "64", "-DKIND=short", "-I", "headers"]
    result = cli_here("kernel", "build", "k.hip", "-o", "k.elf", *options, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "")
    content = (tmp_path / "k.elf").read_bytes()
    assert ELFFile(io.BytesIO(content)).elfclass == 64
    assert [(a.name, a.size) for a in elf.load(content, "k").layout.arguments] == [("x", 2)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.hip -o k.elf", "absent.hip cannot be read: No such file"),
        ("k.hip -o ./k.hip", "k.hip is the source itself"),
        ("k.hip -o k.elf --xlen 16", "32 or 64 bits, not 16"),
        ("k.hip -o k.elf --extensions if", "need the M extension"),
        ("k.hip -o k.elf --extensions rv32imf", "not letters such as"),
        ("k.hip -o k.elf --local-bytes 1000", "1000 bytes is not a power of two"),
        ("k.hip -o k.elf -Dout=", "k.hip:1:"),
        ("k.hip -o absent/k.elf", "absent/k.elf cannot be written"),
    ],
)
def test_the_command_refuses_bad_input_and_loses_nothing(tmp_path, arguments, words):
    (tmp_path / "k.hip").write_text(STORE)
    (tmp_path / "k.elf").write_text("older")
    result = cli_here("kernel", "build", *arguments.split(), cwd=tmp_path)
    assert result.returncode == 2
    assert words in result.stderr
    assert [(tmp_path / name).read_text() for name in ("k.hip", "k.elf")] == [STORE, "older"]
    assert set(os.listdir(tmp_path)) <= {"k.hip", "k.elf", "cache"}
