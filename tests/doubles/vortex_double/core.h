// What a core of the libvortex TEST DOUBLE holds, and its control and status registers.
//
// It has no pipeline or cache, so its counters are not SimX's. A cycle is one instruction of one
// warp. Instructions, loads and stores are counted for each lane. A counter that it has nothing to
// count for reads as its own name, 1000 * class + slot, so that a test can see where it ends up.
#pragma once

#include "memory.h"

namespace vortex_double {

// A split whose lanes disagreed. `others` is empty once they have had their turn.
struct Parting {
  u32 everyone, others;
  u64 resume;
};

enum class Waiting { kNo, kAtBarrier, kForCores, kToSpawn };

struct Warp {
  i64 x[32][kMostLanes];
  u64 f[32][kMostLanes];
  u64 pc;
  u32 mask, fcsr;
  Waiting waiting;
  unsigned barrier, depth;
  Parting partings[kMostLanes];
};

struct Core {
  Warp warps[kMostWarps];
  uint8_t* shared;
  unsigned number;
  u64 scratch, cycles, instructions, loads, stores;
  char lines[64][256];  // What each console has been given since its last newline.

  u32 live_warps(const Shape& shape) const {
    u32 live = 0;
    for (unsigned warp = 0; warp < shape.warps; ++warp) live |= u32(warps[warp].mask != 0) << warp;
    return live;
  }

  u64 counter(const Shape& shape, unsigned group, unsigned slot) const {
    if (slot == 0) return cycles;
    if (slot == 2) return instructions;
    if (group > 2) die("Error: invalid MPM CLASS: value=%u", group);
    unsigned last = group == 1 ? 18 : shape.is_2_2 ? 29 : 31;
    if (group == 0 || slot == 1 || slot > last) return 0;
    if (slot == (group == 1 ? 14 : 3)) return cycles;  // Fetches.
    if (slot == (group == 1 ? 15 : 6)) return loads;
    if (slot == (group == 1 ? 16 : 7)) return stores;
    return 1000 * group + slot;
  }

  // Registers of the privileged manual that can be used, and hold nothing.
  static bool is_hollow(unsigned csr) {
    return csr == 0x180 || (csr >= 0x300 && csr <= 0x305) || csr == 0x341 || csr == 0x342 ||
           csr == 0x3A0 || csr == 0x3B0 || csr == 0x744;
  }

  u64 read_csr(const Shape& shape, unsigned group, const Warp& warp, unsigned lane, unsigned csr) {
    if ((csr & ~31) == 0xB00) return counter(shape, group, csr & 31);
    if ((csr & ~31) == 0xB80) return shape.wide ? 0 : counter(shape, group, csr & 31) >> 32;
    switch (csr) {
      case 0x001:
        return warp.fcsr & 31;
      case 0x002:
        return warp.fcsr >> 5;
      case 0x003:
        return warp.fcsr;
      case 0x340:
        return scratch;
      case 0xCC0:
        return lane;
      case 0xCC1:
        return &warp - warps;
      case 0xCC2:
        return number;
      case 0xCC3:
        return live_warps(shape);
      case 0xCC4:
        return warp.mask;
      case 0xF14:
        return (number * shape.warps + (&warp - warps)) * shape.lanes + lane;
      case 0xFC0:
        return shape.lanes;
      case 0xFC1:
        return shape.warps;
      case 0xFC2:
        return shape.cores;
      case 0xFC3:
        return shape.shared_base();
    }
    if (!is_hollow(csr)) die("Error: invalid CSR read addr=0x%x", csr);
    return 0;
  }

  void write_csr(Warp& warp, unsigned csr, u64 value) {
    if (csr == 0x001) {
      warp.fcsr = (warp.fcsr & ~31) | (value & 31);
    } else if (csr == 0x002) {
      warp.fcsr = (warp.fcsr & 31) | (value & 7) << 5;
    } else if (csr == 0x003) {
      warp.fcsr = value & 255;
    } else if (csr == 0x340) {
      scratch = value;
    } else if (!is_hollow(csr)) {
      die("Error: invalid CSR write addr=0x%x, value=0x%lx", csr, value);
    }
  }

  void print(unsigned console, char letter) {
    char* line = lines[console];
    size_t length = strlen(line);
    if (letter != '\n') line[length++] = letter, line[length] = 0;
    if (letter != '\n' && length + 1 < sizeof lines[0]) return;
    printf("#%u: %s\n", console, line);
    fflush(stdout);
    *line = 0;
  }
};

}  // namespace vortex_double
