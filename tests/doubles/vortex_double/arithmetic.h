// One lane's arithmetic in the libvortex TEST DOUBLE, after the RISC-V manual. Registers hold 64
// bits, and on RV32 a value is kept sign-extended. Floating-point exception flags are not kept.
#pragma once

#include <fenv.h>

#include "settings.h"

namespace vortex_double {

struct Instruction {
  u32 bits;

  unsigned opcode() const { return bits & 127; }
  unsigned rd() const { return bits >> 7 & 31; }
  unsigned funct3() const { return bits >> 12 & 7; }
  unsigned rs1() const { return bits >> 15 & 31; }
  unsigned rs2() const { return bits >> 20 & 31; }
  unsigned funct7() const { return bits >> 25; }
  unsigned funct5() const { return bits >> 27; }
  i64 immediate() const { return i32(bits) >> 20; }
  i64 upper() const { return i32(bits & 0xFFFFF000); }
  i64 store_offset() const { return (immediate() & ~31) | rd(); }
  i64 branch_offset() const { return (store_offset() & ~0x801) | (rd() & 1) << 11; }
  i64 jump_offset() const {
    return (immediate() & ~0xFF801) | (bits & 0xFF000) | (rs2() & 1) << 11;
  }
};

struct Illegal {};

// `narrow` is for all of RV32, and for RV64's instructions on words.
inline i64 integer(unsigned funct3, bool alternate, bool narrow, i64 a, i64 b) {
  unsigned shift = b & (narrow ? 31 : 63);
  switch (funct3) {
    case 0:
      return alternate ? u64(a) - b : u64(a) + b;
    case 1:
      return u64(a) << shift;
    case 2:
      return a < b;
    case 3:
      return u64(a) < u64(b);
    case 4:
      return a ^ b;
    case 5:
      if (alternate) return (narrow ? i32(a) : a) >> shift;
      return (narrow ? u32(a) : u64(a)) >> shift;
    case 6:
      return a | b;
    default:
      return a & b;
  }
}

inline i64 product_or_quotient(unsigned funct3, bool narrow, i64 a, i64 b) {
  using Big = __int128;
  Big sa = narrow ? i32(a) : a, ua = narrow ? u32(a) : u64(a);
  Big sb = narrow ? i32(b) : b, ub = narrow ? u32(b) : u64(b);
  unsigned high = narrow ? 32 : 64;
  switch (funct3) {
    case 0:
      return u64(a) * b;
    case 1:
      return sa * sb >> high;
    case 2:
      return sa * ub >> high;
    case 3:
      return static_cast<unsigned __int128>(ua) * ub >> high;
    case 4:
      return sb ? sa / sb : -1;
    case 5:
      return ub ? ua / ub : -1;
    case 6:
      return sb ? sa % sb : sa;
    default:
      return ub ? ua % ub : ua;
  }
}

inline bool branches(unsigned funct3, i64 a, i64 b) {
  if (funct3 / 2 == 1) throw Illegal{};
  return (funct3 < 2 ? a == b : funct3 < 6 ? a < b : u64(a) < u64(b)) != (funct3 & 1);
}

inline i64 atomically(unsigned funct5, i64 old, i64 given) {
  switch (funct5) {
    case 0:
      return u64(old) + given;
    case 1:
      return given;
    case 4:
      return old ^ given;
    case 8:
      return old | given;
    case 12:
      return old & given;
    case 16:
      return old < given ? old : given;
    case 20:
      return old > given ? old : given;
    case 24:
      return u64(old) < u64(given) ? old : given;
    case 28:
      return u64(old) > u64(given) ? old : given;
    default:
      throw Illegal{};
  }
}

constexpr u64 kBox = 0xFFFFFFFF00000000;  // Above a float that is in a register.

// The host rounds as the instruction asks while this lives. It has no mode 4, ties away from zero,
// which compilers ask for only when converting to an integer.
struct Rounding {
  unsigned mode;

  explicit Rounding(unsigned asked) : mode(asked) {
    constexpr int kHost[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    if (mode & 3) fesetround(kHost[mode & 3]);
  }
  ~Rounding() {
    if (mode & 3) fesetround(FE_TONEAREST);
  }
};

template <class Real>
struct Floats {
  static constexpr bool kSingle = sizeof(Real) == 4;
  static constexpr u64 kSign = u64{1} << (kSingle ? 31 : 63);
  static constexpr u64 kQuiet = u64{1} << (kSingle ? 22 : 51);
  static constexpr u64 kNan = kSingle ? kBox | 0x7FC00000 : 0x7FF8000000000000;

  static u64 checked(u64 held) { return kSingle && held < kBox ? kNan : held; }

  static Real value(u64 held) {
    Real real;
    held = checked(held);
    memcpy(&real, &held, sizeof real);
    return real;
  }

  static u64 held(Real real) {
    u64 bits = kBox;
    memcpy(&bits, &real, sizeof real);
    return real == real ? bits : kNan;
  }

  static u64 fused(unsigned opcode, u64 a, u64 b, u64 c) {
    Real x = opcode & 8 ? -value(a) : value(a), z = opcode & 4 ? -value(c) : value(c);
    return held(kSingle ? __builtin_fmaf(x, value(b), z) : __builtin_fma(x, value(b), z));
  }

  static u64 extreme(bool greatest, Real x, Real y) {
    if (x != x || y != y) return held(x != x ? y : x);
    bool x_is_less = x == y ? __builtin_signbit(x) : x < y;
    return held(x_is_less != greatest ? x : y);
  }

  static u64 kind(u64 a) {
    Real x = value(a);
    if (x != x) return checked(a) & kQuiet ? 512 : 256;
    unsigned size = __builtin_fpclassify(0, 3, 2, 1, 0, x);
    return __builtin_signbit(x) ? 8 >> size : 16 << size;
  }

  // `type` is 0 to 3, for int32, uint32, int64 and uint64.
  static u64 to_integer(unsigned type, unsigned mode, double x) {
    bool is_signed = !(type & 1);
    u64 most = ~u64{0} >> ((type < 2 ? 32 : 0) + is_signed), least = is_signed ? ~most : 0;
    double whole = mode == 4 ? __builtin_round(x) : __builtin_nearbyint(x);
    double beyond = 2.0 * double(most / 2 + 1);
    u64 result = !(whole < beyond)            ? most
                 : whole < double(i64(least)) ? least
                 : is_signed                  ? u64(i64(whole))
                                              : u64(whole);
    return type < 2 ? i32(result) : result;
  }

  // `a` and `b` are from the floating-point registers, and `n` from the integer one.
  __attribute__((noinline)) static u64 apply(Instruction in, unsigned mode, u64 a, u64 b, i64 n) {
    Real x = value(a), y = value(b);
    unsigned which = in.funct3(), type = in.rs2();
    switch (in.funct5()) {
      case 0:
        return held(x + y);
      case 1:
        return held(x - y);
      case 2:
        return held(x * y);
      case 3:
        return held(x / y);
      case 4: {
        u64 sign = which == 0 ? checked(b) : which == 1 ? ~checked(b) : checked(a) ^ checked(b);
        return (checked(a) & ~kSign) | (sign & kSign);
      }
      case 5:
        return extreme(which, x, y);
      case 8:
        return held(kSingle ? Floats<double>::value(a) : Floats<float>::value(a));
      case 11:
        return held(kSingle ? __builtin_sqrtf(x) : __builtin_sqrt(x));
      case 20:
        return which == 0 ? x <= y : which == 1 ? x < y : x == y;
      case 24:
        return to_integer(type, mode, x);
      case 26:
        if (type == 3) return held(Real(u64(n)));
        return held(Real(type == 0 ? i64{i32(n)} : type == 1 ? i64{u32(n)} : n));
      case 28:
        return which ? kind(a) : kSingle ? i64{i32(a)} : a;
      case 30:
        return kSingle ? kBox | n : n;
      default:
        throw Illegal{};
    }
  }
};

}  // namespace vortex_double
