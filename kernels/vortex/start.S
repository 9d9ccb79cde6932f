// From reset to the counter block: runs kernel_body once for each thread of a grid.
//
// A core's warps are divided into teams, each big enough for one block and with its own barrier and
// part of local memory. Of all N teams on the device, team i runs blocks i, i + N, i + 2N, ...
// Each warp works its share out for itself, so nothing is passed through memory. Every branch here
// is the same for all lanes.
#include "machine.h"

#define GRID_X 0
#define GRID_Y 4
#define GRID_Z 8
#define BLOCK_X 12
#define BLOCK_Y 16
#define BLOCK_Z 20
#define DYNAMIC_BYTES 24

#define COUNTER_BLOCK 0x80
#define COUNTERS 32

#define arguments s0
#define row_blocks s1
#define all_teams s2
#define team_warps s3
#define has_barriers s4
#define record gp
#define block_x s10
#define thread_index s11

#if __riscv_xlen == 64
#define WORD 8
#define STORE sd
#define LOAD_U32 lwu
#else
#define WORD 4
#define STORE sw
#define LOAD_U32 lw
#endif

.macro enable_lanes mask
  .insn r 0x0b, 0, 0, x0, \mask, x0
.endm

// Starts warps 1 to count - 1, each with one lane. It first waits until only the caller runs.
.macro start_warps count, address
  .insn r 0x0b, 1, 0, x0, \count, \address
.endm

.macro barrier id, warps
  .insn r 0x0b, 4, 0, x0, \id, \warps
.endm

.macro constant register, symbol
  lui \register, %hi(\symbol)
  addi \register, \register, %lo(\symbol)
.endm

// The top of the stack of the device's thread number `thread`.
.macro stack_top register, thread, spare
  li \spare, WF_STACK_STRIDE
  mul \spare, \spare, \thread
  csrr \register, WF_CSR_LOCAL_MEMORY
  sub \register, \register, \spare
  addi \register, \register, -WF_RECORD_BYTES
.endm

  .section .text.wf_start, "ax", @progbits
  .globl _start
  .type _start, @function
_start:
  csrr arguments, mscratch
  LOAD_U32 t0, DYNAMIC_BYTES(arguments)
  LOAD_U32 t1, DYNAMIC_BYTES + 4(arguments)
  csrr a0, mhartid
  stack_top record, a0, a1
  sw zero, WF_FAILURE(record)
  constant t2, __wf_static_shared_bytes
  lla t3, .Lwhole_memory
  or t2, t2, t0
  or t2, t2, t1
  bnez t2, .Lmeasure_memory
.Lstart_warps:
  csrr t0, WF_CSR_WARPS
  start_warps t0, t3
  jr t3

  // Where a warp starts tells it by how many bits to shift the size of local memory.
.Lwrapping_memory:
  li t0, -1
  enable_lanes t0
  li a7, WORD / 4 + 1
  j .Lplan
.Lwhole_memory:
  li t0, -1
  enable_lanes t0
  li a7, 0

.Lplan:
  csrr arguments, mscratch
  LOAD_U32 a0, BLOCK_X(arguments)
  LOAD_U32 a1, BLOCK_Y(arguments)
  LOAD_U32 t0, BLOCK_Z(arguments)
  LOAD_U32 a6, DYNAMIC_BYTES(arguments)
  LOAD_U32 row_blocks, GRID_X(arguments)
  csrr a3, WF_CSR_LANES
  csrr a4, WF_CSR_WARPS
  csrr a5, WF_CSR_WARP
  csrr t6, mhartid
  csrr t5, WF_CSR_LANE
  stack_top sp, t6, t1
  sub t6, t6, t5
  stack_top record, t6, t1

  addi t1, a0, -1
  addi t2, a1, -1
  addi t3, t0, -1
  or t1, t1, t2
  or t1, t1, t3
  mul a2, a0, a1
  mul a2, a2, t0                   // Threads in a block.
  addi t2, a2, -1
  or t1, t1, t2
  srli t1, t1, WF_INDEX_BITS       // Not 0 if a side or the product is 0 or too large.
  add t2, t2, a3
  divu team_warps, t2, a3
  sltu t2, a4, team_warps
  or t1, t1, t2
  bnez t1, .Lbad_block
  divu a4, a4, team_warps          // Teams on this core.
  divu t4, a5, team_warps          // This warp's team.

  constant has_barriers, __wf_has_barriers
  constant t0, __wf_static_shared_bytes
  add a6, a6, t0
  bnez a6, .Lshare_memory
.Lshared:
  bgeu t4, a4, .Lwarp_done
  csrr t0, WF_CSR_CORES
  csrr t1, WF_CSR_CORE
  mul all_teams, t0, a4
  mul block_x, t0, t4
  add block_x, block_x, t1
  mul t0, t4, team_warps
  sub a5, a5, t0
  mul a5, a5, a3                   // The number in the block of this warp's first thread.
  sw zero, WF_BLOCK_Y(record)
  sw zero, WF_BLOCK_Z(record)
  bnez has_barriers, .Lprepare_barriers
.Lprepared:
  add thread_index, a5, t5
  bne a0, a2, .Lsplit_thread_index
.Lindexed:
  sub t0, a2, a5
  bltu t0, a3, .Lpartial_warp
.Lmasked:
  bgeu block_x, row_blocks, .Lnext_row

.Lrun_block:
  mv a0, arguments
  call kernel_body
  bnez has_barriers, .Lwait_for_team
.Lnext_block:
  add block_x, block_x, all_teams
  bltu block_x, row_blocks, .Lrun_block
.Lnext_row:
  LOAD_U32 t0, GRID_Y(arguments)
  LOAD_U32 t1, GRID_Z(arguments)
  mulhu t2, t0, t1
  mul t3, t0, t1
  addi t3, t3, -1
  or t2, t2, t3
  seqz t3, row_blocks
  or t2, t2, t3
  bnez t2, .Lcarry

.Lwarp_done:
  li a0, 0
.Lleave:                           // With the exit code in a0.
  csrr t0, WF_CSR_WARP
  seqz t0, t0
  enable_lanes t0                  // Ends all but the first lane of the first warp.
  start_warps t0, zero             // Starts none, but waits for the others to end.
  csrr t1, mcycle
  csrr t2, minstret
#if __riscv_xlen == 32
  csrr t3, mcycleh
  csrr t4, minstreth
#endif
  csrr t0, WF_CSR_CORE
  slli t0, t0, 8                   // COUNTERS of 8 bytes for each core.
  .set .Lcounter, 3
  .rept COUNTERS - 3
  csrr a1, 0xb00 + .Lcounter
  STORE a1, COUNTER_BLOCK + 8 * .Lcounter(t0)
#if __riscv_xlen == 32
  csrr a2, 0xb80 + .Lcounter
  sw a2, COUNTER_BLOCK + 8 * .Lcounter + 4(t0)
#endif
  .set .Lcounter, .Lcounter + 1
  .endr
  STORE t1, COUNTER_BLOCK(t0)
  STORE t2, COUNTER_BLOCK + 16(t0)
#if __riscv_xlen == 32
  sw t3, COUNTER_BLOCK + 4(t0)
  sw t4, COUNTER_BLOCK + 20(t0)
#endif
  lw t1, WF_FAILURE(record)
  or a0, a0, t1
  sw a0, COUNTER_BLOCK + 8(t0)     // The slot of counter 1 holds the exit code.
  fence
  enable_lanes zero

  // The rest is out of the way of the simplest kernels.

  // SimX drops the top bits of a local address, so that only a part of the memory that it reports
  // is distinct. One lane looks for that, before anything is kept there.
.Lmeasure_memory:
  constant t2, __wf_local_bytes
  bnez t1, .Lbad_shared
  bgtu t0, t2, .Lbad_shared
  csrr t0, WF_CSR_LOCAL_MEMORY
  srli t2, t2, WORD / 4 + 1
  add t1, t0, t2
  sw zero, 0(t0)
  sw t2, 0(t1)
  lw t2, 0(t0)
  beqz t2, .Lstart_warps
  lla t3, .Lwrapping_memory
  j .Lstart_warps

  // Fewer teams run if there is not enough memory for all.
.Lshare_memory:
  constant t0, __wf_local_bytes
  bgtu a6, t0, .Lbad_shared
  srl t0, t0, a7
  bgtu a6, t0, .Lwrapped_shared
  constant t1, __wf_shared_alignment-1
  add a6, a6, t1
  not t1, t1
  and a6, a6, t1
  csrr tp, WF_CSR_LOCAL_MEMORY
  mul t1, a6, t4
  add tp, tp, t1
  li has_barriers, 1               // The next block must not overwrite what this one still reads.
  mul t1, a6, a4
  bleu t1, t0, .Lshared
  divu a4, t0, a6
  j .Lshared

  // A core has a barrier for every two warps. That is enough, as a team of one never waits.
.Lprepare_barriers:
  li t0, WF_STACK_STRIDE
  mul t0, t0, a5
  addi t0, t0, WF_MARKS
  sw t0, WF_TO_MARKS(record)
  sw team_warps, WF_BLOCK_WARPS(record)
  sw zero, WF_BARRIERS_PASSED(record)
  sw zero, WF_MARKS(record)
  sw zero, WF_MARKS + 4(record)
  sltiu t0, team_warps, 2
  xori has_barriers, t0, 1
  mul t4, t4, has_barriers
  sw t4, WF_BARRIER_ID(record)
  barrier t4, team_warps
  j .Lprepared

  // A warp that has returned still goes to each barrier, as the hardware cannot count it out. A
  // barrier that no warp marked (see block.h) had only such warps, and so ends the block.
.Lwait_for_team:
  lw t0, WF_BARRIERS_PASSED(record)
  lw t1, WF_BARRIER_ID(record)
  lw t2, WF_TO_MARKS(record)
  add t2, t2, record
1:
  addi t0, t0, 4
#if __riscv_xlen == 64
  sext.w t0, t0
#endif
  andi t3, t0, 4
  add t3, t3, t2
  barrier t1, team_warps
  lw t3, 0(t3)
  beq t3, t0, 1b
  sw t0, WF_BARRIERS_PASSED(record)
  j .Lnext_block

.Lsplit_thread_index:
  divu t0, thread_index, a0
  divu t1, t0, a1
  mul t2, t0, a0
  mul t3, t1, a1
  sub thread_index, thread_index, t2
  sub t0, t0, t3
  slli t0, t0, WF_INDEX_BITS
  slli t1, t1, 2 * WF_INDEX_BITS
  or thread_index, thread_index, t0
  or thread_index, thread_index, t1
  j .Lindexed

.Lpartial_warp:
  li t1, -1
  sll t1, t1, t0
  not t1, t1
  enable_lanes t1
  j .Lmasked

  // Carries from x into y and z, with t0 and t1 the grid's y and z. Their product may not fit a word.
.Lcarry:
  beqz row_blocks, .Lbad_grid
  beqz t0, .Lbad_grid
  beqz t1, .Lbad_grid
  LOAD_U32 t2, WF_BLOCK_Y(record)
  divu t3, block_x, row_blocks
  mul t4, t3, row_blocks
  sub block_x, block_x, t4
  add t2, t2, t3
  sw t2, WF_BLOCK_Y(record)
  bltu t2, t0, .Lrun_block
  LOAD_U32 t4, WF_BLOCK_Z(record)
  divu t3, t2, t0
  mul t0, t0, t3
  sub t2, t2, t0
  add t4, t4, t3
  sw t2, WF_BLOCK_Y(record)
  sw t4, WF_BLOCK_Z(record)
  bltu t4, t1, .Lrun_block
  j .Lwarp_done

.Lbad_block:
  li a0, WF_EXIT_BLOCK
  j .Lleave
.Lbad_grid:
  li a0, WF_EXIT_GRID
  j .Lleave
.Lbad_shared:
  li a0, WF_EXIT_SHARED
  j .Lleave
.Lwrapped_shared:
  li a0, WF_EXIT_SHARED_WRAPS
  j .Lleave
  .size _start, . - _start
