// 64-bit Arm's NEON, and optionally its dot product. scalar.h says what each function does.
#pragma once

#include <arm_neon.h>

namespace gptkern::cpu::GPTKERN_ISA {

constexpr int kLanes = 4;
constexpr int kRegisters = 32;

using Floats = float __attribute__((vector_size(16)));
using Ints = int __attribute__((vector_size(16)));
using Words = unsigned __attribute__((vector_size(16)));

inline Floats fma(Floats a, Floats b, Floats c) {
  return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
}

inline Floats max(Floats a, Floats b) { return a > b ? a : b; }

inline Ints dot_int16(Ints sums, Words a, Words b) {
  return Ints(vpadalq_s16(int32x4_t(sums), vmulq_s16(int16x8_t(a), int16x8_t(b))));
}

#ifdef GPTKERN_DOT_INT8
constexpr unsigned kInputBias = 0;

inline Ints dot_int8(Ints sums, Words inputs, Words weights) {
  return Ints(vdotq_s32(int32x4_t(sums), int8x16_t(inputs), int8x16_t(weights)));
}
#endif

}  // namespace gptkern::cpu::GPTKERN_ISA
