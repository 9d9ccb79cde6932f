"""Random graphs of blocks in assembly, and what each thread must get from them.

They aim at the search for uniform branches, with shapes that a compiler seldom writes: most values
start the same in all threads, and are copied, spilled and changed on paths that only some take.
"""

import operator
import random

THREADS = 8
_REGISTERS = ("a1", "a2", "a3", "a4")
_SLOTS = ("0(sp)", "8(sp)")
_RELATIONS = {"beq": operator.eq, "bne": operator.ne, "blt": operator.lt, "bge": operator.ge}
_ARITHMETIC = {
    "add": operator.add,
    "addi": operator.add,
    "sub": operator.sub,
    "andi": operator.and_,
    "slli": operator.lshift,
}
_SYNC_WARP = "call __wf_gather_warp; call __wf_gathered"


def _step(dice):
    x, y, z = (dice.choice(_REGISTERS) for _ in range(3))
    return dice.choice([
        ("addi", x, x, 1), ("addi", x, y, dice.randrange(-2, 3)), ("addi", x, "zero", 1),
        ("addi", x, "zero", 0), ("add", x, y, z), ("sub", x, y, z), ("slli", x, y, 1),
        ("andi", x, y, 1), ("addi", x, x, -1),
        ("STORE", x, dice.choice(_SLOTS)), ("LOAD", x, dice.choice(_SLOTS)),
    ])  # fmt: skip


def _program(dice):
    """a0 is the thread, a6 a hash of its path, and a7 how often it may still jump back."""
    count = dice.randint(3, 9)
    code = [("addi", name, "zero", dice.randrange(4)) for name in (*_REGISTERS, "a6")]
    code += [("addi", "a7", "zero", 3), *(("STORE", "a1", slot) for slot in _SLOTS)]
    code += [("add", name, name, "a0") for name in dice.sample(_REGISTERS, dice.choice((0, 0, 2)))]
    for block in range(count):
        code += [(f"{block}:",), ("slli", "a6", "a6", 1), ("addi", "a6", "a6", block + 1)]
        code += [("andi", "a6", "a6", 1023), *(_step(dice) for _ in range(dice.randint(1, 3)))]
        code += [(_SYNC_WARP,)] * (dice.random() < 0.05)
        branch = (dice.choice(list(_RELATIONS)), *dice.sample((*_REGISTERS, "zero"), 2))
        if dice.random() < (0.15 if block else 0.9):
            branch = (branch[0], "a0", dice.choice(_REGISTERS))
        if dice.random() < 0.3:
            code += [("addi", "a7", "a7", -1), ("blt", "a7", "zero", f"{block + 1}f")]
            code += [(*branch, f"{dice.randint(0, block)}b")]
        else:
            code += [(*branch, f"{dice.randint(block + 1, count)}f")]
        code += [("j", f"{dice.randint(block + 1, count)}f")] * (dice.random() < 0.2)
    return [*code, (f"{count}:",), *(("add", "a6", "a6", name) for name in _REGISTERS)]


def _run(code, thread, xlen):
    held, at, half = {"zero": 0, "a0": thread}, 0, 1 << xlen - 1
    while at < len(code):
        (op, *operands), at = code[at], at + 1
        values = [held.get(each, each) for each in operands]
        if op in _ARITHMETIC:
            held[operands[0]] = (_ARITHMETIC[op](*values[1:]) + half) % (2 * half) - half
        elif op == "STORE":
            held[operands[1]] = values[0]
        elif op == "LOAD":
            held[operands[0]] = values[1]
        elif op == "j" or (op in _RELATIONS and _RELATIONS[op](*values[:2])):
            at = code.index((f"{operands[-1][:-1]}:",))
    return held["a6"] % 2**32


def case(seed, programs, xlen):
    """A kernel that takes `out`, and the `programs` rows of THREADS words that it must write."""
    dice = random.Random(seed)
    codes = [_program(dice) for _ in range(programs)]
    word = {"LOAD": "ld", "STORE": "sd"} if xlen == 64 else {"LOAD": "lw", "STORE": "sw"}
    clobbers = ", ".join(f'"a{n}"' for n in range(8))
    lines = ["__global__ void graphs(unsigned* out) { long t = threadIdx.x, got;"]
    for number, code in enumerate(codes):
        text = "; ".join(f"{word.get(op, op)} {', '.join(map(str, rest))}" for op, *rest in code)
        lines += [
            f'asm volatile("addi sp, sp, -16; mv a0, %1; {text}; mv %0, a6; addi sp, sp, 16"',
            f'  : "=r"(got) : "r"(t) : {clobbers});',
            f"out[{number * THREADS} + t] = got; __syncwarp();",
        ]
    wanted = [[_run(code, thread, xlen) for thread in range(THREADS)] for code in codes]
    return "\n".join([*lines, "}"]), wanted
