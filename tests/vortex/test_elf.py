"""From an ELF file to the image that is uploaded, and files that are not kernels."""

import struct
import sys

import pytest

from tests.driving import cli_here, execute
from tests.vortex.linking import link
from warpforge._backends.vortex.elf import layout_of, load, source_line
from warpforge._backends.vortex.errors import Status, VortexError

SOURCE = """
struct Args { int* out; };
int table[5] = {1, 2, 3, 4, 5}, zeros[1000];
void kernel_body(Args* a) { *a->out = table[*a->out] + zeros[*a->out]; }
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return link(tmp_path_factory.mktemp("elf"), SOURCE, name="my kernel.elf")


def test_the_image_is_objcopys_and_ends_after_the_zeroed_data(kernel, tmp_path):
    program = load(kernel.read_bytes(), str(kernel))
    execute("riscv64-unknown-elf-objcopy", "-O", "binary", kernel, tmp_path / "flat", check=True)
    symbols = execute("riscv64-unknown-elf-nm", kernel).stdout.splitlines()
    [zeros] = [int(line.split()[0], 16) for line in symbols if line.endswith(" zeros")]
    assert struct.unpack_from("<QQ", program.image) == (0x80000000, zeros + 4000)
    assert program.image[16:] == (tmp_path / "flat").read_bytes()
    assert (zeros, 4000) in program.writable
    assert sum(size for _, size in program.writable) == 4020
    facts = program.name, program.xlen, program.extensions, program.static_shared_bytes
    assert facts == ("my kernel", 32, "imf", None)


@pytest.mark.parametrize("version", [4, 5])
def test_an_address_leads_to_its_line(tmp_path, version):
    content = link(
        tmp_path, f'#line 40 "mine.hip"{SOURCE}', flags=[f"-gdwarf-{version}"]
    ).read_bytes()
    assert source_line(content, 0x80000004) == "mine.hip:42"
    assert source_line(content, 0x90000000) is None
    assert source_line(b"junk", 0x80000004) is None


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("void f(int* p) { __atomic_fetch_add(p, 1, 0); }", "imaf"),
        ("double f(double a) { return a * a; }", "imfd"),
        ("float f(float* p) { return p[0] * p[1] + p[2]; }", "imf"),
    ],
)
def test_an_extension_is_needed_only_if_the_code_uses_it(tmp_path, code, needed):
    assert load(link(tmp_path, SOURCE + code, xlen=64).read_bytes(), "k.elf").extensions == needed


def test_one_of_ours_states_its_name_and_shared_memory(tmp_path):
    name = r'asm(".pushsection .warpforge.name, \"\"\n.asciz \"saxpy\"\n.popsection");'
    path = link(
        tmp_path, SOURCE + name, xlen=64, flags=["-Wl,--defsym=__wf_static_shared_bytes=96"]
    )
    program = load(path.read_bytes(), "cached.elf")
    assert (program.name, program.xlen, program.static_shared_bytes) == ("saxpy", 64, 96)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("-march=rv32imafc", "compressed instructions.* rv32imaf"),
        ("-Wl,-e,0x80000008", "lowest address, 0x80000000 in .text, but its entry is 0x80000008"),
        ("-Wl,-Tdata=0xf0000000", "sections span 1,879,"),
    ],
)
def test_what_vortex_cannot_run_still_shows_its_arguments(tmp_path, flag, message):
    content = link(tmp_path, SOURCE, flags=[flag]).read_bytes()
    with pytest.raises(VortexError, match=message) as refusal:
        load(content, "k.elf")
    assert refusal.value.code == Status.INVALID_IMAGE
    assert [each.name for each in layout_of(content, "k.elf").arguments] == ["out"]


def test_another_kind_of_file_is_named_for_what_it_is(kernel, tmp_path):
    whole = kernel.read_bytes()
    for content, message in [
        (b"", "it is empty"),
        (SOURCE.encode(), "it is text"),
        (load(whole, "k").image, "looks like a .vxbin"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "not an ELF file"),
        (whole[:18] + b"\x3e\0" + whole[20:], "it is for x64"),
        (whole[:30], "cut short"),
        (whole[:-100], "cut short"),
    ]:
        (path := tmp_path / "given").write_bytes(content)
        result = cli_here("kernel", "args", path)
        assert (result.returncode, result.stdout) == (2, "")
        assert result.stderr.startswith(f"warpforge: {path}: ")
        assert message in result.stderr
    assert "No such file" in cli_here("kernel", "args", tmp_path / "absent").stderr
    assert "Is a directory" in cli_here("kernel", "args", tmp_path).stderr


def test_damage_is_an_error_and_never_a_traceback(kernel):
    whole, refusals = kernel.read_bytes(), 0
    for at in range(whole.index(b"\x01\0\0\0\x02\0\0\0\x03"), len(whole), 97):
        try:
            load(whole[:at] + b"\xff" * 4 + whole[at + 4 :], "k.elf")
        except VortexError:
            refusals += 1
    assert refusals


def test_help_needs_no_pyelftools():
    code = "import sys, warpforge._cli.main; assert 'elftools' not in sys.modules"
    execute(sys.executable, "-c", code, check=True)
