"""What the pass over the assembly leaves alone, and what it refuses. No compiler is needed."""

import pytest

from warpforge import VortexError
from warpforge._backends.vortex import divergence

PRED = ".insn r 0x0b, 5"
BARRIER = "call __wf_gather_block; .insn r 0x0b, 4, 0, x0, a6, a7; call __wf_gathered"


def function(name, body):
    return f".type {name}, @function\n{name}:\n.loc 1 7 0\n{body}\nret\n.size {name}, .-{name}\n"


def rewritten(body, xlen=32, **others):
    """In `body`, a0 points at the arguments and s11 differs between lanes."""
    functions = (function(name, text) for name, text in {"kernel_body": body, **others}.items())
    return divergence.rewrite('.file 1 "mine.hip"\n' + "".join(functions), xlen)


SAME = {
    "an argument": "lw a1, 32(a0)",
    "the block's index": "lw a1, 0(gp); add a1, a1, s10",
    "a shared word": "lw a1, 16(tp)",
    "a variable named like a reserved register": "lw a1, t4",
    "a difference": "slli a2, s11, 2; addi a3, s11, 9; slli a3, a3, 2; sub a1, a3, a2",
    "a spill": "sw s10, 8(sp); sw s11, 12(sp); lw a1, 8(sp)",
    "one of two, chosen by all": "li a1, 1; beqz s10, 1f; li a1, 2; 1:",
    "a saved register after a call": "li s1, 1; call other; mv a1, s1",
}
DIFFERENT = {
    "the thread's index": "mv a1, s11",
    "a load by index": "add a1, a0, s11; lw a1, 0(a1)",
    "the lane's number": "csrr a1, 0xcc0",
    "an atomic's result": "amoadd.w a1, s10, (a0)",
    "an unknown instruction's result": "li a1, 1; frobnicate a1, s10",
    "a call's result": "li a1, 1; call other",
    "a difference of unlike multiples": "slli a2, s11, 2; sub a1, a2, s11",
    "a spill of which a byte changed": "sw s10, 8(sp); sb s11, 11(sp); lw a1, 8(sp)",
    "a spill whose address is known": "sw s10, 8(sp); addi a2, sp, 8; sw s11, 0(a2); lw a1, 8(sp)",
    "a spill in another frame": "sw s10, 8(sp); addi sp, sp, -16; lw a1, 8(sp)",
    "an argument on the stack after the call": "sw s10, 0(sp); call other; lw a1, 0(sp)",
    "one of two, chosen by each lane": "li a1, 1; beqz s11, 1f; li a1, 2; 1:",
    "a count of the rounds that each lane ran": "li a1, 0; 1: addi a1, a1, 1; bltu a1, s11, 1b",
}


@pytest.mark.parametrize("name", [*SAME, *DIFFERENT])
def test_a_branch_is_left_alone_only_if_all_lanes_must_agree(name):
    text = rewritten(f"{(SAME | DIFFERENT)[name]}\nfence\nbnez a1, 9f; nop; 9: nop", other="nop")
    assert (PRED in text.partition("fence")[2]) == (name in DIFFERENT)


def test_what_all_lanes_hold_before_they_part_is_still_uniform_after():
    assert rewritten("li a1, 5; beqz s11, 1f; nop; 1: bnez a1, 2f; nop; 2: nop").count(PRED) == 1


@pytest.mark.parametrize(("branch", "preds"), [("bne", 0), ("bltu", 1)])
def test_a_pointer_that_runs_to_its_end_is_uniform_unless_it_could_wrap(branch, preds):
    loop = f"add a1, a0, s11; add a2, a1, s10; 1: addi a1, a1, 4; {branch} a1, a2, 1b"
    assert rewritten(loop).count(PRED) == preds


@pytest.mark.parametrize(("second", "preds"), [("s10", 0), ("s11", 1)])
def test_an_argument_is_uniform_if_it_is_at_every_call(second, preds):
    calls = f"li a1, 3; call other; mv a1, {second}; call other"
    assert rewritten(calls, other="beqz a1, 1f; nop; 1: nop").count(PRED) == preds


def test_directives_labels_and_strings_keep_their_order():
    kept = [".cfi_startproc", ".loc 1 8 0", ".pushsection .rodata", '.string "a;b # 1f: j x"']
    kept += [".popsection", ".L2:", ".cfi_def_cfa_offset 16", ".Lunused:", "nop", ".cfi_endproc"]
    text = rewritten("\n".join([*kept[:2], "beqz s11, .L2", "fence", *kept[2:]]))
    assert PRED in text
    assert [line.strip() for line in text.splitlines() if line.strip() in kept] == kept


def test_the_label_of_an_auipc_stays_on_it():
    address = ".Lhigh: auipc a1, %pcrel_hi(x); addi a1, a1, %pcrel_lo(.Lhigh)"
    assert ".Lhigh:\n\tauipc" in rewritten(f"beqz s11, 1f; nop; 1: {address}")
    assert ".Lhigh:\n\tauipc" in rewritten(f"{address}; beqz s11, 1f; nop; 1: nop")


@pytest.mark.parametrize(
    ("body", "others", "message"),
    [
        ("jr a1", {}, "use a switch in place of a computed goto"),
        ("addi x30, a0, 1", {}, "uses t5, and t4, t5, t6, s9 are reserved"),
        (".word 0x00b50463", {}, "may hide a branch"),
        (".insn b 0x63, 0, a0, a1, .", {}, "cannot be followed"),
        ("beqz s11, elsewhere", {}, "must go to a label in the same function"),
        (".insn r 0x0b, 2, 0, a1, s11, x0; beqz s11, 1f; nop; 1: nop", {}, "controls the warp"),
        ("beqz s11, 1f; .insn r 11, 4, 0, x0, a0, a1; 1: nop", {}, "controls the warp"),
        ("lr.w a1, (a0)", {}, "put it in a __noinline__ function"),
        ("lla a3, f; call qsort", {"f": "nop"}, "qsort is not defined here, and could call back"),
        ("call longjmp", {}, "cannot call longjmp"),
        ("call f", {"f": "call g", "g": f"{BARRIER}; call f"}, "recursive and reaches a barrier"),
        ("lla a1, f; jalr a1", {"f": BARRIER}, "reaches a barrier, so it cannot be virtual"),
    ],
)
def test_what_cannot_be_made_right_is_refused_with_its_line(body, others, message):
    with pytest.raises(VortexError, match=rf"^mine\.hip:7: .*{message}"):
        rewritten(body, **others)


def test_frames_that_together_exceed_the_stack_are_refused():
    frame = ".cfi_def_cfa_offset 5000"
    assert "call\tf" in rewritten(f"{frame}; call f", f="nop")
    with pytest.raises(VortexError, match=r"needs 100\d\d bytes of stack, and a thread has 8192"):
        rewritten(f"{frame}; call f", f=frame)


def test_code_that_the_linker_would_compile_again_is_refused():
    with pytest.raises(VortexError, match="leave out -flto"):
        divergence.rewrite('.section .gnu.lto_.opts,"e",@progbits\n.string "x"\n', 32)
