"""Random kernels with every kind of control flow, and the host compiler's results for them.

`python -m tests.vortex.random_kernels FIRST LAST` tries those seeds on the Vortex and the compiler
that the environment names.

Barriers are anywhere, even in divergent code: a round ends when every thread has come to some
barrier or has returned. A thread writes shared memory that others read only in the next round.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PROGRAMS = 6  # In one kernel, since building takes longer than running.
BLOCKS = 3
THREADS = (7, 16, 13, 4, 10, 16)  # In a block, for each program.

_PRELUDE = """
struct Thread { unsigned t, n, round; };
__shared__ unsigned board[2][16];
__device__ const unsigned table[8] = {3, 0, 7, 2, 9, 1, 4, 4};
static inline __device__ unsigned exchange(Thread& me, unsigned value, unsigned from) {
  board[me.round & 1][me.t] = value;
  __syncthreads();
  return board[me.round++ & 1][from % me.n];
}
__noinline__ __device__ unsigned descend(unsigned depth, unsigned x) {
  if (depth == 0) return x;
  if (x & 1) return descend(depth - 1, x >> 1) * 3 + descend(depth / 2, x + 5);
  return descend(depth - 1, x * 7 + 1) ^ depth;
}
__noinline__ __device__ unsigned ten(unsigned a, unsigned b, unsigned c, unsigned d, unsigned e,
    unsigned f, unsigned g, unsigned h, unsigned i, unsigned j) {
  for (unsigned k = j & 3; k; k--) a = a * 3 + i;
  return a + b - c + d - e + f - g + h;
}
__device__ unsigned halve(unsigned x) { while (x > 9 && x % 3) x /= 2; return x; }
__device__ unsigned deepen(unsigned x) { return x & 4 ? descend(x & 3, x) + 1 : x; }
__device__ unsigned (*pointers[2])(unsigned) = {halve, deepen};
"""

_HOST = """
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
#define __device__
#define __global__
#define __shared__ static
#define __noinline__
static struct { unsigned x; } threadIdx, blockIdx, blockDim;
static ucontext_t scheduler, contexts[16];
static char stacks[16][1 << 16];
static bool done[16];
static unsigned which, results[64];
static void __syncthreads() { swapcontext(&contexts[threadIdx.x], &scheduler); }
static void __syncwarp() {}
#include "kernel.h"
static void run() { fuzz(results, which, 5); done[threadIdx.x] = true; }
int main(int count, char** sizes) {
  for (which = 0; which + 2 < count; which++) {
    unsigned blocks = atoi(sizes[1]), n = blockDim.x = atoi(sizes[which + 2]);
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
      for (unsigned t = 0; t < n; t++) {
        getcontext(&contexts[t]);
        contexts[t].uc_stack = {stacks[t], 0, sizeof stacks[t]};
        contexts[t].uc_link = &scheduler;
        makecontext(&contexts[t], run, 0);
        done[t] = false;
      }
      for (unsigned left = n; left;)
        for (threadIdx.x = 0; threadIdx.x < n; threadIdx.x++)
          if (!done[threadIdx.x]) {
            swapcontext(&scheduler, &contexts[threadIdx.x]);
            left -= done[threadIdx.x];
          }
    }
    for (unsigned i = 0; i < blocks * n; i++) printf("%u ", results[i]);
    puts("");
  }
}
"""


class _Function:
    """a, b and c differ between threads. u and v start the same in all, to tempt the analysis."""

    def __init__(self, dice, callees, *, barriers, size):
        self.dice, self.callees, self.barriers, self.size = dice, callees, barriers, size
        self.labels = [f"at{n}" for n in range(dice.choice((0, 0, 1, 3, 5)))]
        self.unplaced = list(self.labels)
        self.sameness = dice.choice((0.1, 0.5, 0.8))

    def variable(self):
        return self.dice.choice("uv" if self.dice.random() < self.sameness else "abc")

    def value(self):
        x, y, k = self.variable(), self.variable(), self.dice.randrange(1, 9)
        forms = (f"{x} * {2 * k + 1} + {y}", f"({x} >> {k % 3}) ^ {y}", f"table[{x} & 7] + {k}")
        return self.dice.choice((*forms, f"{x} + {k}", f"{k}"))

    def test(self, depth=0):
        if depth < 2 and self.dice.random() < 0.25:
            return (
                f"({self.test(depth + 1)} {self.dice.choice(('&&', '||'))} {self.test(depth + 1)})"
            )
        x, y, k = self.variable(), self.variable(), self.dice.randrange(1, 8)
        relation = self.dice.choice(("<", ">", "<=", ">=", "==", "!="))
        forms = (f"({x} & {k})", f"{x} % 5 {relation} {y} % 4", f"(int)({x} << 29) {relation} 0")
        forms += (f"{x} {self.dice.choice(('==', '!='))} {y} + {k % 3}",)
        rare = (
            f"me.t < {k}",
            "me.t < 5",
            f"(float)({x} & 7) {relation} 2.5f",
            f"me.t / 4 == {k % 3}",
        )
        return self.dice.choice((*forms, *forms, *rare))

    def simple(self):
        x, y, mine = self.variable(), self.variable(), self.dice.choice("abc")
        same = self.dice.choice("uv")
        forms = [
            f"{mine} += {self.value()};",
            f"{same} = {same} * 5 + {self.dice.choice('uv37')};",
        ] * 5
        forms += [
            f"{same} = {self.dice.randrange(8)};",
            f"{mine} = {x} + {same};",
            f"{x} = {self.test()} ? {self.value()} : {self.value()};",
            f"{mine} ^= descend({x} % 3, {y});",
            self.dice.choice((
                f"{mine} += ten(a, b, c, u, v, 1, 2, 3, {x}, {y});",
                f"{mine} += pointers[{x} & 1]({y} & 255);",
                f"{mine} += (((unsigned long long){x} << 20) + 9) / ({y} | 1);",
                f"{mine} += (unsigned)(({x} & 255) * 1.5 + 0.25);",
            )),
        ]  # fmt: skip
        forms += [f"{mine} += {name}(me, {x}, {y}, {same});" for name in self.callees] * 2
        if self.barriers:
            forms += [f"{mine} += exchange(me, {x}, me.t + {self.dice.randrange(1, 9)});"] * 3
            forms += [
                "if (me.t < 5) a += table[b & 7]; c += exchange(me, a, 3);"
                f"if (me.t < 5) b ^= {y} / 3;",
                self.dice.choice(("__syncwarp();", f"board[me.round & 1][me.t] = {x};")),
            ]
        return self.dice.choice(forms)

    def statements(self, depth, in_loop):
        count = self.dice.randint(1, 3) if depth else 6
        return "\n".join(self.statement(depth, in_loop) for _ in range(count))

    def statement(self, depth, in_loop):
        self.size -= 1
        if self.unplaced and self.dice.random() < 0.2:
            return f"{self.unplaced.pop()}: {self.statement(depth, in_loop)}"
        if self.size < 0 or depth > 3 or self.dice.random() < 0.35:
            return self.simple()

        def inner(in_loop=in_loop):
            return "{\n" + self.statements(depth + 1, in_loop) + "\n}"

        kinds = ["if", "else", "else", "for", "while", "do", "switch", "return"]
        kinds += ["walk"] * (not self.labels)
        kinds += ["break", "continue"] * in_loop + ["goto"] * min(len(self.labels), 3)
        match kind := self.dice.choice(kinds):
            case "if":
                return f"if ({self.test()}) {inner()}"
            case "else":
                return f"if ({self.test()}) {inner()} else {inner()}"
            case "walk":  # Two pointers that differ between threads, but maybe not their distance.
                at, end, x = f"at_{depth}", f"end{depth}", self.variable()
                return (
                    f"for ({at} = table + {x} % 4, {end} = {at} + {self.variable()} % 4;"
                    f" {at} != {end}; ++{at}) {{ a += *{at}; {inner(True)} }}"
                )
            case "for":
                i = f"i{depth}"
                return f"for ({i} = {self.variable()} % 4; {i}-- > 0;) {inner(True)}"
            case "while":
                return f"while ({self.test()} && fuel-- > 0) {inner(True)}"
            case "do":
                return f"do {inner(True)} while ({self.test()} && fuel-- > 0);"
            case "switch":
                cases = [f"case {n}" for n in self.dice.sample(range(7), self.dice.randint(2, 5))]
                arms = (
                    f"{case}: {inner()} {self.dice.choice(('break;', 'break;', ''))}"
                    for case in (*cases, "default")
                )
                return f"switch ({self.variable()} % 7) {{ {' '.join(arms)} }}"
            case "return":
                return f"if ({self.test()} && {self.test()}) return a ^ b * 3 ^ c * 5 ^ u;"
            case "goto":
                return f"if ({self.test()} && fuel-- > 0) goto {self.dice.choice(self.labels)};"
        return f"if ({self.test()}) {{ {self.simple()} {kind}; }}"

    def text(self, name, attribute):
        body = self.statements(0, False)
        return (
            f"{attribute} __device__ unsigned {name}"
            "(Thread& me, unsigned a, unsigned b, unsigned u) {\n"
            "unsigned c = a * 7 + b, v = u * 3 + 1; int fuel = 6, i0 = 0, i1 = 0, i2 = 0, i3 = 0;\n"
            "const unsigned *at_0, *at_1, *at_2, *at_3, *end0, *end1, *end2, *end3;\n"
            f"{body}\n{''.join(f'{label}: ' for label in self.unplaced)}"
            "return a + b * 3 + c * 5 + u * 7 + v * 11;\n}\n"
        )


def source(seed, programs=PROGRAMS):
    """A kernel `fuzz(out, which, 5)`, where `which` chooses among the programs."""
    dice = random.Random(seed)
    parts, cases = [_PRELUDE], []
    for number in range(programs):
        barriers = dice.random() < 0.5
        callees = []
        for level in range(dice.choice((0, 1, 1, 2))):
            helper = _Function(
                dice, callees[-1:], barriers=barriers and dice.random() < 0.6, size=5
            )
            parts.append(helper.text(f"helper{number}_{level}", "static __noinline__"))
            callees.append(f"helper{number}_{level}")
        main = _Function(dice, callees[-1:], barriers=barriers, size=dice.choice((8, 16, 30)))
        parts.append(main.text(f"program{number}", dice.choice(("static", "static __noinline__"))))
        cases.append(f"case {number}: *out = program{number}(me, me.t, mixed, u); break;")
    return "".join(parts) + (
        'extern "C" __global__ void fuzz(unsigned* out, unsigned which, unsigned u) {\n'
        "Thread me = {threadIdx.x, blockDim.x, 0};\n"
        "out += blockIdx.x * me.n + me.t; u += blockIdx.x;\n"
        "unsigned mixed = (me.t + u) * 2654435761u >> 9;\n"
        "board[0][me.t] = board[1][me.t] = mixed; __syncthreads();\n"
        f"switch (which) {{ {' '.join(cases)} }}\n}}\n"
    )


def expected(text, folder, programs=PROGRAMS):
    """For each program, what its threads return when the host runs them one after another."""
    (folder / "kernel.h").write_text(text)
    (folder / "host.cpp").write_text(_HOST)
    subprocess.run(["g++", "-w", "host.cpp", "-o", "host"], cwd=folder, check=True, timeout=120)
    sizes = map(str, (BLOCKS, *THREADS[:programs]))
    printed = subprocess.check_output([folder / "host", *sizes], text=True, timeout=120)
    return [[int(word) for word in line.split()] for line in printed.splitlines()]


def computed(gpu, kernel, programs=PROGRAMS):
    results = []
    for which, threads in enumerate(THREADS[:programs]):
        out = np.zeros(BLOCKS * threads, np.uint32)
        pointer = gpu.malloc(out.nbytes)
        gpu.launch_kernel(kernel, BLOCKS, threads, [pointer, which, 5])
        gpu.memcpy(out, pointer)
        gpu.free(pointer)
        results.append(out.tolist())
    return results


def main(first, last):
    import warpforge

    gpu = warpforge.backend("vortex")
    wrong = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, last + 1):
            text = source(seed)
            if computed(gpu, gpu.compile(text)) != expected(text, Path(folder)):
                wrong.append(seed)
    print(f"{(last + 1 - first) * PROGRAMS} programs; seeds with wrong results: {wrong or 'none'}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
