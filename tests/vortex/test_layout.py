"""Layouts from DWARF, against what the compiler itself says of the same structs."""

import json
import struct
import sys

import pytest

from tests.driving import cli_here
from tests.vortex.linking import constants, link
from warpforge._backends.vortex.elf import layout_of
from warpforge._backends.vortex.errors import VortexError

LEADING = "uint32_t grid_dim[3], block_dim[3]; uint64_t shared_mem;"
TYPES = """
enum Small : uint8_t { one }; enum class Wide : int64_t { minus = -1 }; enum Plain { zero };
typedef float* const Handle; typedef int __attribute__((aligned(16))) Spaced;
typedef float __attribute__((vector_size(16))) Vector;
struct Inner { char c; double d; }; struct alignas(32) Roomy { int i; };
struct __attribute__((packed)) Tight { char c; int i; };
union Either { char c[5]; int i; }; struct Flags { unsigned a : 3, b : 7; };
struct Empty {}; struct Base { short first; int* second; }; struct Other { double third; };
"""
# A definition of each, and the arguments that it must have.
STRUCTS = {
    "Usual": (f"struct Usual {{ {LEADING} int32_t *src, *dst; }};", "src dst"),
    "Scalars": (
        "struct Scalars { bool a; int64_t b; char c; short d; float e; double f; uint8_t g;"
        " long h; long double i; char j; _Complex float k; char16_t l; size_t m; };",
        "a b c d e f g h i j k l m",
    ),
    "Qualified": (
        "struct Qualified { char a; const volatile float* __restrict__ p; Handle p_handle;"
        " void (*p_call)(int); void** p_twice; uint64_t address; const volatile short b; };",
        "a p p_handle p_call p_twice address b",
    ),
    "Enums": ("struct Enums { Small a; Wide b; Small c; Plain d; };", "a b c d"),
    "Nested": (
        "struct Nested { char a; Inner b; short c[3][5]; Inner d[2]; float* e[2]; char f; Either g;"
        " char h; Flags i; Empty j; static int k; int method(); struct { char l; int m; }; };",
        "a b c d e f g h i j l m",
    ),
    "Derived": ("struct Derived : Empty, Base, Other { char last; };", "first second third last"),
    "Aligned": (
        "struct Aligned { char a; alignas(16) int b; Roomy c; Spaced d; Vector e; Roomy f[2]; };",
        "a b c d e f",
    ),
    "Vectors": (
        "struct alignas(8) Two { float x, y; }; struct alignas(16) Four { float x, y, z, w; };"
        "struct alignas(4) Short { char x; }; struct Rgba { char r, g, b, a; };"
        "struct Vectors { char z; Four a; int b; Two c[2]; Short d; Rgba e; Two f; char g; };",
        "z a b c d e f g",
    ),
    "Packed": (
        "struct __attribute__((packed)) Packed { int a; char b; double c; char d[3]; int* p; };",
        "a b c d p",
    ),
    "PackedEnd": ("struct __attribute__((packed)) PackedEnd { double a; char b; };", "a b"),
    "Pragma": (
        "#pragma pack(push, 2)\nstruct Pragma { char a; int b; double c; };\n#pragma pack(pop)",
        "a b c",
    ),
    "Partly": (
        "struct Partly { char a; Tight b; int c __attribute__((packed)); int d; };",
        "a b c d",
    ),
    "Anonymous": ("typedef struct { short a; double b; } Anonymous;", "a b"),
}


def with_truths(types, structs):
    """Source that holds each struct's sizeof, then each member's offsetof, sizeof and alignof."""
    lines = [types, "void code() {}"]
    for name, (definition, members) in structs.items():
        figures = [f"sizeof({name})"] + [
            f"offsetof({name}, {each}), sizeof({name}::{each}), __alignof__((({name}*)0)->{each})"
            for each in members.split()
        ]
        lines += [definition, f"void use({name}*) {{}}"]
        lines.append(f'extern "C" const uint32_t truth_{name}[] = {{{", ".join(figures)}}};')
    return "\n".join(lines)


def check_layouts(content):
    truths = constants(content)
    for name, (_, members) in STRUCTS.items():
        size, *figures = (number for (number,) in struct.iter_unpack("<I", truths[f"truth_{name}"]))
        expected = [
            (
                member,
                *figures[3 * at : 3 * at + 3],
                member.split("_")[0] in ("p", "src", "dst", "second"),
            )
            for at, member in enumerate(members.split())
        ]
        layout = layout_of(content, "kernel.elf", struct=name)
        found = [(a.name, a.offset, a.size, a.alignment, a.pointer) for a in layout.arguments]
        assert (name, layout.size_bytes, found) == (name, size, expected)


@pytest.mark.parametrize(
    ("xlen", "flags"),
    [
        (32, "-gdwarf-5"),
        (64, "-gdwarf-4 -gz -fdebug-types-section"),
        (32, "-gdwarf-2"),
        (64, "-fdebug-types-section"),
    ],
)
def test_every_layout_is_the_compilers_own(tmp_path, xlen, flags):
    path = link(tmp_path, with_truths(TYPES, STRUCTS), xlen=xlen, flags=flags.split())
    check_layouts(path.read_bytes())


@pytest.mark.parametrize(("xlen", "width"), [(32, 4), (64, 8)])
def test_the_command_gives_only_the_users_arguments(tmp_path, xlen, width):
    source = f"typedef struct {{ {LEADING} int32_t *src, *dst; }} args_t;"
    source += "void kernel_body(args_t* __UNIFORM__ a) { *a->dst = *a->src; }"
    path = link(tmp_path, source, xlen=xlen, language="c")
    each = {"size": width, "alignment": width, "pointer": True}
    assert json.loads(cli_here("kernel", "args", path, "--json").stdout) == [
        {"name": "src", "offset": 32, **each},
        {"name": "dst", "offset": 32 + width, **each},
    ]
    title, _, first, _, last = cli_here("kernel", "args", path).stdout.splitlines()
    assert title == f"args_t: 2 arguments, {32 + 2 * width} bytes in all"
    assert first.split() == ["src", "32", str(width), str(width), "yes", "int32_t*"]
    assert last == "A launch fills in grid_dim at 0, block_dim at 12, shared_mem at 24."


ARGS = "struct Args { char c; int* out; };"
BODY = "{ *a->out = a->c; }"
CALLER = 'extern "C" __attribute__((used)) void start(void* a) { kernel_body((Args*)a); }'
FINDABLE = {
    "inlined": ([f"{ARGS} static inline void kernel_body(Args* a) {BODY} {CALLER}"], []),
    "qualified": (
        [
            f"namespace n {{ {ARGS} typedef const volatile Args* In;"
            f" void kernel_body(const In __restrict__ a) {BODY} }}"
        ],
        [],
    ),
    "a reference": ([f"{ARGS} void kernel_body(const Args& a) {{ *a.out = a.c; }}"], []),
    "a template": (
        [f"{ARGS} template <class T> void kernel_body(T* a) {BODY} {CALLER}"],
        [],
    ),
    "optimised at link time": (
        [f"{ARGS} void kernel_body(Args* a) {BODY}", f"{ARGS} void kernel_body(Args*); {CALLER}"],
        ["-flto"],
    ),
    "completed in another file": (
        [
            "struct Args; void work(Args*); void kernel_body(Args* a) { work(a); }",
            f"{ARGS} void work(Args* a) {BODY}",
        ],
        [],
    ),
}


@pytest.mark.parametrize("case", FINDABLE)
def test_the_struct_is_found_from_kernel_body(tmp_path, case):
    sources, flags = FINDABLE[case]
    layout = layout_of(link(tmp_path, *sources, flags=flags).read_bytes(), "k.elf")
    assert [(each.name, each.offset) for each in layout.arguments] == [("c", 0), ("out", 4)]


LEADERS = {
    "uint32_t grid_dim[2], block_dim[2], n;": "grid_dim block_dim",
    "uint32_t block_dim[3], grid_dim[3];": "block_dim grid_dim",
    "struct { unsigned x, y, z; } grid_dim; size_t shared_mem;": "grid_dim shared_mem",
    "uint32_t grid_dim[3], n, block_dim[3]; uint64_t shared_mem;": "grid_dim",
    "uint32_t grid_dim[3], block_dim[3]; float* shared_mem;": "grid_dim block_dim",
    "uint32_t grid_dim[3], block_dim[3]; uint64_t shared_mem_size;": "grid_dim block_dim",
    "int n; uint32_t grid_dim[3], block_dim[3];": "",
    "float grid_dim[3];": "",
    "uint32_t grid_dim[4];": "",
    "uint32_t* grid_dim;": "",
    "uint64_t shared_mem;": "",
}


def test_a_leading_field_needs_its_name_place_and_type(tmp_path):
    source = "".join(
        f"struct S{n} {{ {body} }}; void f(S{n}*) {{}}" for n, body in enumerate(LEADERS)
    )
    content = link(tmp_path, source).read_bytes()
    layouts = [layout_of(content, "k.elf", struct=f"S{n}") for n in range(len(LEADERS))]
    assert [" ".join(a.name for a in each.leading) for each in layouts] == list(LEADERS.values())
    assert [each.name for each in layouts[3].arguments] == ["n", "block_dim", "shared_mem"]


def test_a_void_parameter_needs_the_flag(tmp_path):
    source = (
        f"namespace n {{ {ARGS} }} void kernel_body(void* p) {{ auto a = (n::Args*)p; {BODY} }}"
    )
    path = link(tmp_path, source)
    refused = cli_here("kernel", "args", path, "--json")
    assert (refused.returncode, refused.stdout) == (2, "")
    for part in ("kernel_body(void*)", "--struct NAME", "It has n::Args"):
        assert part in refused.stderr
    for name in ("Args", "n::Args", "struct Args"):
        found = json.loads(cli_here("kernel", "args", path, "--json", "--struct", name).stdout)
        assert [each["name"] for each in found] == ["c", "out"]


UNCLEAR = """
struct Bits { int n; unsigned flag : 1; }; struct Open { int n; float rest[]; };
struct Unnamed { union { int i; float f; }; }; union Union { int i; };
struct Virtual { virtual void f() {} int n; }; struct Member { int Bits::*field; };
struct Declared; struct Twice { int n; }; namespace a { struct Same { int n; }; }
namespace b { struct Same { float f; }; }
void use(Bits*, Open*, Unnamed*, Union*, Virtual*, Member*, Declared*, Twice*) {}
void kernel_body(a::Same*) {} void kernel_body(b::Same*) {}
"""


def test_what_is_unclear_is_never_guessed(tmp_path):
    flags = ["-fno-rtti", "-femit-class-debug-always"]
    content = link(tmp_path, UNCLEAR, "struct Twice { char c; } twice;", flags=flags).read_bytes()
    for name, message in {
        None: "more than one kernel_body: choose from a::Same, b::Same with --struct",
        "Same": "more than one Same: choose from a::Same, b::Same",
        "Bits": "flag of Bits is a bit-field",
        "Open": r"array with no length, float\[\]",
        "Unnamed": "the union of i, f in Unnamed has no name",
        "Union": "Union is a union",
        "Virtual": "Virtual has virtual functions",
        "Member": "which a host cannot pass",
        "Declared": "declares Declared, but does not list its members",
        "Twice": "define Twice in different ways",
        "Bitz": "no struct 'Bitz'. It has Bits, ",
    }.items():
        with pytest.raises(VortexError, match=f"^k.elf: .*{message}"):
            layout_of(content, "k.elf", struct=name)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("-g0", "has no DWARF"),
        ("-s", "do not strip"),
        ("-g1", "no types.* -g"),
        ("-gsplit-dwarf", "-gsplit-dwarf"),
        ("-c", "object file: link it"),
    ],
)
def test_a_build_without_types_says_how_to_get_them(tmp_path, flag, message):
    flags = [flag, "-mno-relax"]
    path = link(tmp_path, f"{ARGS} void kernel_body(Args* a) {BODY}", flags=flags)
    with pytest.raises(VortexError, match=message):
        layout_of(path.read_bytes(), "k.elf")


def test_without_pyelftools_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "elftools.elf.elffile", None)
    with pytest.raises(VortexError, match=r"warpforge\[vortex\]"):
        layout_of(b"\x7fELF", "k.elf")
