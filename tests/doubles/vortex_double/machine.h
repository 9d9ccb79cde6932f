// The libvortex TEST DOUBLE's SIMT interpreter.
//
// It is stricter than SimX where hardware may be: warps and cores take turns of uneven length, and
// it aborts at a misaligned access, at an indirect jump whose lanes disagree, and at double
// precision on RV32. The turns follow from the seed, so a launch repeats exactly.
#pragma once

#include "arithmetic.h"
#include "core.h"

#define FOR_LANES(mask) \
  for (u32 left = (mask), lane; left && (lane = __builtin_ctz(left), true); left &= left - 1)

namespace vortex_double {

class Machine {
 public:
  const Shape shape;
  Memory memory;
  unsigned counter_group = 0;

  Machine() : cores_(static_cast<Core*>(calloc(shape.cores, sizeof(Core)))) {
    if (shape.lanes > kMostLanes || shape.warps > kMostWarps)
      die("the test double has at most %u warps of %u threads", kMostWarps, kMostLanes);
    for (unsigned core = 0; core < shape.cores; ++core) {
      cores_[core].number = core;
      scribble(cores_[core].shared = new uint8_t[shape.shared_bytes], shape.shared_bytes);
    }
  }

  ~Machine() {
    for (unsigned core = 0; core < shape.cores; ++core) delete[] cores_[core].shared;
    free(cores_);
  }

  void run(u64 entry, u64 arguments) {
    random_ = shape.seed;
    for (unsigned core = 0; core < shape.cores; ++core) reset(cores_[core], entry, arguments);
    try {
      while (take_turn()) {
      }
    } catch (const Fault& fault) {
      if (!shape.is_2_2) fprintf(stderr, "Error: exception: %s\n", fault.what);
    } catch (const Illegal&) {
      die("illegal instruction 0x%08x! PC=0x%lx", in_.bits, here_);
    }
  }

 private:
  Core* cores_;
  u64 random_ = 0;
  // The instruction in hand.
  Core* core_ = nullptr;
  Warp* warp_ = nullptr;
  Instruction in_{};
  u64 here_ = 0;

  u32 random() { return (random_ = random_ * 6364136223846793005 + 1442695040888963407) >> 33; }
  u64 address_of(i64 value) const { return shape.wide ? value : u32(value); }
  u32 all_lanes() const { return ~u32{0} >> (32 - shape.lanes); }
  i64 first(unsigned lane) const { return warp_->x[in_.rs1()][lane]; }
  i64 second(unsigned lane) const { return warp_->x[in_.rs2()][lane]; }
  // An operand that is one for the whole warp is taken from its highest lane.
  unsigned speaker() const { return 31 - __builtin_clz(warp_->mask); }

  void give(unsigned lane, i64 value) {
    if (in_.rd()) warp_->x[in_.rd()][lane] = shape.wide ? value : i32(value);
  }

  void reset(Core& core, u64 entry, u64 arguments) {
    core.scratch = arguments;
    core.cycles = core.instructions = core.loads = core.stores = 0;
    for (Warp* warp = core.warps; warp < core.warps + shape.warps; ++warp) {
      for (unsigned r = 0; r < 32; ++r)
        FOR_LANES(all_lanes()) warp->f[r][lane] = warp->x[r][lane] = r ? random() : 0;
      warp->pc = entry;
      warp->mask = warp == core.warps;
      warp->fcsr = warp->depth = 0;
      warp->waiting = Waiting::kNo;
    }
  }

  // Returns whether any warp is left.
  bool take_turn() {
    unsigned all = shape.cores * shape.warps, start = random();
    bool any_live = false;
    for (unsigned tried = 0; tried < all; ++tried) {
      unsigned which = (start + tried) % all;
      core_ = &cores_[which / shape.warps];
      warp_ = &core_->warps[which % shape.warps];
      if (!warp_->mask) continue;
      any_live = true;
      if (warp_->waiting == Waiting::kToSpawn && is_alone()) warp_->waiting = Waiting::kNo;
      if (warp_->waiting != Waiting::kNo) continue;
      for (u32 turn = 1 << random() % 11; turn && warp_->mask && warp_->waiting == Waiting::kNo;
           --turn)
        step();
      return true;
    }
    if (any_live) hang();  // All wait for each other.
    return false;
  }

  bool is_alone() const { return __builtin_popcount(core_->live_warps(shape)) == 1; }

  uint8_t* reach(i64 pointer, unsigned size, unsigned need) {
    u64 address = address_of(pointer), offset = address - shape.shared_base();
    if (address & (size - 1)) die("misaligned access to 0x%lx! PC=0x%lx", address, here_);
    if (offset >= shape.shared_bytes) return memory.reach(address, size, need);
    return core_->shared + offset % shape.distinct_shared_bytes;
  }

  i64 load(i64 pointer, unsigned size) {
    ++core_->loads;
    const uint8_t* at = reach(pointer, size, kRead);
    if (size == 4) return *reinterpret_cast<const i32*>(at);
    if (size == 8) return *reinterpret_cast<const i64*>(at);
    return size == 2 ? *reinterpret_cast<const int16_t*>(at) : int8_t(*at);
  }

  void store(i64 pointer, unsigned size, u64 value) {
    ++core_->stores;
    if (u64 console = address_of(pointer) - 0x40; console < 64) {
      if (size != 1) die("a console takes single bytes! PC=0x%lx", here_);
      return core_->print(console, value);
    }
    uint8_t* at = reach(pointer, size, kWrite);
    size == 4 ? memcpy(at, &value, 4) : memcpy(at, &value, size);
  }

  unsigned access_size() const {
    unsigned size = 1 << (in_.funct3() & 3);
    if (size == 8 && !shape.wide) throw Illegal{};
    return size;
  }

  void step() {
    Warp& warp = *warp_;
    here_ = warp.pc;
    memcpy(&in_.bits, reach(here_, 4, kRead), 4);
    warp.pc += 4;
    const Instruction in = in_;
    const u32 mask = warp.mask;
    switch (in.opcode()) {
      case 0x13:
      case 0x1B:
      case 0x33:
      case 0x3B:
        compute();
        break;
      case 0x17:
        FOR_LANES(mask) give(lane, here_ + in.upper());
        break;
      case 0x37:
        FOR_LANES(mask) give(lane, in.upper());
        break;
      case 0x03: {
        unsigned size = access_size();
        u64 kept = in.funct3() & 4 ? ~u64{0} >> (64 - 8 * size) : ~u64{0};
        FOR_LANES(mask) give(lane, load(first(lane) + in.immediate(), size) & kept);
        break;
      }
      case 0x07: {
        unsigned size = access_size();
        FOR_LANES(mask)
        warp.f[in.rd()][lane] = load(first(lane) + in.immediate(), size) | (size == 4 ? kBox : 0);
        break;
      }
      case 0x23:
      case 0x27:
        FOR_LANES(mask) {
          u64 value = in.opcode() == 0x23 ? second(lane) : warp.f[in.rs2()][lane];
          store(first(lane) + in.store_offset(), access_size(), value);
        }
        break;
      case 0x2F:
        FOR_LANES(mask) atomic(lane);
        break;
      case 0x43:
      case 0x47:
      case 0x4B:
      case 0x4F:
      case 0x53:
        if ((in.funct7() & 3) > shape.wide) throw Illegal{};
        in.funct7() & 1 ? compute_real<double>() : compute_real<float>();
        break;
      case 0x63:
      case 0x67:
      case 0x6F:
        transfer();
        break;
      case 0x0F:
        break;  // A fence. Memory here is always in order.
      case 0x73:
        system();
        break;
      case 0x0B:
        in.funct7() ? vote() : steer();
        break;
      default:
        throw Illegal{};
    }
    ++core_->cycles;
    core_->instructions += __builtin_popcount(mask);
  }

  void compute() {
    const Instruction in = in_;
    bool on_words = in.opcode() & 8, on_registers = in.opcode() & 32;
    bool narrow = on_words || !shape.wide;
    unsigned which = in.funct3(), family = on_registers ? in.funct7() : 0;
    bool alternate = (on_registers || which == 5) && in.funct7() & 32;
    // SimX's fault after 2.2: an arithmetic shift by a constant of 32 or more is a logical one.
    if (!shape.is_2_2 && !on_registers && in.funct7() == 33) alternate = false;
    if ((on_words && !shape.wide) || (family > 1 && family != 7 && family != 32)) throw Illegal{};
    FOR_LANES(warp_->mask) {
      i64 a = first(lane), b = on_registers ? second(lane) : in.immediate();
      i64 result = family == 1   ? product_or_quotient(which, narrow, a, b)
                   : family == 7 ? ((b != 0) == (which == 5) ? a : 0)  // Zicond.
                                 : integer(which, alternate, narrow, a, b);
      give(lane, narrow ? i32(result) : result);
    }
  }

  template <class Real>
  void compute_real() {
    const Instruction in = in_;
    auto& f = warp_->f;
    bool is_fused = in.opcode() != 0x53;
    unsigned what = is_fused ? 0 : in.funct5();
    bool rounds = what != 4 && what != 5 && what != 20 && what < 28;
    Rounding rounding(!rounds ? 0 : in.funct3() == 7 ? warp_->fcsr >> 5 : in.funct3());
    FOR_LANES(warp_->mask) {
      u64 a = f[in.rs1()][lane], b = f[in.rs2()][lane];
      u64 result = is_fused ? Floats<Real>::fused(in.opcode(), a, b, f[in.funct5()][lane])
                            : Floats<Real>::apply(in, rounding.mode, a, b, first(lane));
      if (what == 20 || what == 24 || what == 28) {
        give(lane, result);
      } else {
        f[in.rd()][lane] = result;
      }
    }
  }

  // SimX runs these although its flags deny the extension. Not LR and SC, which lanes in step
  // cannot use.
  void atomic(unsigned lane) {
    unsigned size = access_size();
    i64 old = load(first(lane), size), given = size == 4 ? i32(second(lane)) : second(lane);
    store(first(lane), size, atomically(in_.funct5(), old, given));
    give(lane, old);
  }

  u64 destination(unsigned lane) const {
    if (in_.opcode() == 0x6F) return address_of(here_ + in_.jump_offset());
    if (in_.opcode() == 0x67) return address_of(first(lane) + in_.immediate()) & ~u64{1};
    bool taken = branches(in_.funct3(), first(lane), second(lane));
    return address_of(here_ + (taken ? in_.branch_offset() : 4));
  }

  void transfer() {
    bool is_branch = in_.opcode() == 0x63;
    warp_->pc = destination(speaker());
    FOR_LANES(warp_->mask) {
      if (destination(lane) != warp_->pc)
        die("divergent %s! PC=0x%lx (#0)", is_branch ? "branch" : "indirect jump", here_);
      if (!is_branch) give(lane, here_ + 4);
    }
  }

  void system() {
    unsigned csr = in_.bits >> 20, how = in_.funct3() & 3;
    if (how == 0) {
      if (csr > 1) throw Illegal{};
      // ECALL and EBREAK stop the whole core, and tell nobody.
      for (unsigned warp = 0; warp < shape.warps; ++warp) core_->warps[warp].mask = 0;
      return;
    }
    FOR_LANES(warp_->mask) {
      u64 old = core_->read_csr(shape, counter_group, *warp_, lane, csr);
      u64 given = in_.funct3() & 4 ? in_.rs1() : address_of(first(lane));
      if (how == 1 || given)
        core_->write_csr(*warp_, csr, how == 1 ? given : how == 2 ? old | given : old & ~given);
      give(lane, old);
    }
  }

  // Only a predicate's lowest bit counts.
  u32 lanes_that_hold(bool negated) const {
    u32 holding = 0;
    FOR_LANES(warp_->mask) holding |= u32((first(lane) & 1) != negated) << lane;
    return holding;
  }

  void vote() {
    if (shape.is_2_2 || in_.funct7() != 1 || in_.funct3() > 3) throw Illegal{};  // No shuffles.
    u32 ayes = lanes_that_hold(false), all = ayes == warp_->mask;
    u32 answers[] = {all, ayes != 0, all || !ayes, ayes};
    FOR_LANES(warp_->mask) give(lane, answers[in_.funct3()]);
  }

  void steer() {
    u64 a = address_of(first(speaker())), b = address_of(second(speaker()));
    switch (in_.funct3()) {
      case 0:
        warp_->mask = a & all_lanes();
        break;
      case 1:
        spawn(a, b);
        break;
      case 2:
        split();
        break;
      case 3:
        join(a);
        break;
      case 4:
        meet(a, b);
        break;
      case 5: {
        u32 staying = lanes_that_hold(in_.rd() != 0);
        warp_->mask = staying ? staying : b & all_lanes();
        break;
      }
      default:
        throw Illegal{};
    }
  }

  void spawn(u32 count, u64 entry) {
    if (!is_alone()) {
      warp_->waiting = Waiting::kToSpawn;
      warp_->pc = here_;
      return;
    }
    for (unsigned warp = 1; warp < count && warp < shape.warps; ++warp) {
      core_->warps[warp].pc = entry;
      core_->warps[warp].mask = 1;
    }
  }

  // What a split gives and its join is given. In 2.2, lanes that await their turn add one to it.
  u64 token() const {
    u64 height = warp_->depth;
    for (unsigned level = 0; shape.is_2_2 && level < warp_->depth; ++level)
      height += warp_->partings[level].others != 0;
    return height;
  }

  void split() {
    u32 everyone = warp_->mask, ayes = lanes_that_hold(in_.rs2() != 0), noes = everyone & ~ayes;
    u64 before = token();
    FOR_LANES(everyone) give(lane, before);
    if (!ayes || !noes) return;
    if (warp_->depth + 1 >= shape.lanes)
      die("IPDOM stack is full! size=%lu, PC=0x%lx (#0)", before, here_);
    warp_->mask = __builtin_popcount(noes) > __builtin_popcount(ayes) ? noes : ayes;
    warp_->partings[warp_->depth++] = {everyone, everyone & ~warp_->mask, warp_->pc};
  }

  void join(u64 given) {
    if (given == token()) return;
    if (!warp_->depth) die("IPDOM stack is empty!");
    Parting& parting = warp_->partings[warp_->depth - 1];
    if (parting.others) {
      warp_->mask = parting.others;
      warp_->pc = parting.resume;
      parting.others = 0;
    } else {
      warp_->mask = parting.everyone;
      --warp_->depth;
    }
  }

  // A barrier's highest bit makes it one between cores, and `count` a number of cores.
  void meet(u32 barrier, u32 count) {
    if (count < 2) return;
    if ((barrier & 0x7FFFFFFF) >= shape.barriers()) throw Fault{"there is no such barrier"};
    bool between_cores = barrier >> 31;
    warp_->waiting = between_cores ? Waiting::kForCores : Waiting::kAtBarrier;
    warp_->barrier = barrier;
    Core* begin = between_cores ? cores_ : core_;
    Core* end = between_cores ? cores_ + shape.cores : core_ + 1;
    unsigned arrived = 0;
    for (Core* core = begin; core < end; ++core) {
      u32 there = warps_at(*core, barrier);
      arrived +=
          between_cores ? there && there == core->live_warps(shape) : __builtin_popcount(there);
    }
    if (arrived != count) return;
    for (Core* core = begin; core < end; ++core)
      FOR_LANES(warps_at(*core, barrier)) core->warps[lane].waiting = Waiting::kNo;
  }

  u32 warps_at(const Core& core, u32 barrier) const {
    u32 there = 0;
    for (unsigned number = 0; number < shape.warps; ++number) {
      const Warp& warp = core.warps[number];
      bool is_held = warp.waiting == Waiting::kAtBarrier || warp.waiting == Waiting::kForCores;
      there |= u32(is_held && warp.barrier == barrier) << number;
    }
    return there;
  }
};

}  // namespace vortex_double
