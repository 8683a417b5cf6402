// The portable fallback: no intrinsics, only four-lane vectors that the compiler maps as it can.
// It also shows all that a new instruction set must define. vector.h includes one such header.
#pragma once

namespace gptkern::cpu::GPTKERN_ISA {

constexpr int kLanes = 4;
constexpr int kRegisters = 16;

using Floats = float __attribute__((vector_size(16)));
using Ints = int __attribute__((vector_size(16)));
using Words = unsigned __attribute__((vector_size(16)));

// a * b + c. It may round once or twice, but always in the same way.
inline Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

// b, if either is NaN.
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }

// Adds to each lane the products of its two int16 in a and b. Each is within int8's range, so a
// product fits in 16 bits.
inline Ints dot_int16(Ints sums, Words a, Words b) {
  using Shorts = short __attribute__((vector_size(16)));
  const Words products = Words(Shorts(a) * Shorts(b));
  return sums + (Ints(products << 16) >> 16) + (Ints(products) >> 16);
}

// A set with instructions for low precision also defines, as avx512.h does:
//   GPTKERN_DOT_INT16, if its dot_int16 is right for all values of 16 bits;
//   GPTKERN_DOT_BFLOAT16, with dot_bfloat16(Floats sums, Words a, Words b);
//   GPTKERN_DOT_INT8, with dot_int8(Ints sums, Words inputs, Words weights) and kInputBias.
// One that can load and store only some lanes defines GPTKERN_MASKS, load_tail and store_tail.

}  // namespace gptkern::cpu::GPTKERN_ISA
