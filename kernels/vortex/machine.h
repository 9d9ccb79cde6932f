// What the start-up code and the C++ headers agree on. Both the assembler and C++ read this.
#pragma once

// While a kernel runs, these registers are not the compiler's:
//   gp   the warp's record, below
//   tp   the block's part of local memory, where `__shared__` variables are
//   s10  blockIdx.x
//   s11  threadIdx, WF_INDEX_BITS for each of x, y and z
#define WF_INDEX_BITS 10
#define WF_MOST_THREADS (1 << WF_INDEX_BITS)

// A warp's record is one cache line of 32-bit words, above the stack of its first thread.
#define WF_RECORD_BYTES 64
#define WF_BLOCK_Y 0
#define WF_BLOCK_Z 4
#define WF_BARRIER_ID 8
#define WF_BLOCK_WARPS 12
#define WF_BARRIERS_PASSED 16  // Times four, so that one bit of it picks a mark.
#define WF_TO_MARKS 20         // From this record to the WF_MARKS of the block's first warp.
#define WF_MARKS 24            // Two words: the last even and odd barrier that the kernel reached.
#define WF_FAILURE 32          // Used only in the record of a core's first warp.

#define WF_STACK_BYTES 8192
// The extra line keeps the threads' stacks from all falling in one set of the cache.
#define WF_STACK_STRIDE (WF_STACK_BYTES + WF_RECORD_BYTES)

#define WF_CSR_LANE 0xcc0
#define WF_CSR_WARP 0xcc1
#define WF_CSR_CORE 0xcc2
#define WF_CSR_LANES 0xfc0
#define WF_CSR_WARPS 0xfc1
#define WF_CSR_CORES 0xfc2
#define WF_CSR_LOCAL_MEMORY 0xfc3

// Exit codes, which exits.py explains.
#define WF_EXIT_BLOCK 0x57010000
#define WF_EXIT_GRID 0x57020000
#define WF_EXIT_SHARED 0x57030000
#define WF_EXIT_SHARED_WRAPS 0x57040000
#define WF_EXIT_STACK 0x57060000
#define WF_EXIT_ASSERT 0x57050000  // Plus the line, up to 0xffff.
