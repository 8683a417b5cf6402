// AVX-512 F, BW, DQ and VL, and optionally VNNI and BF16. scalar.h says what each function does.
#pragma once

#include <immintrin.h>

namespace gptkern::cpu::GPTKERN_ISA {

constexpr int kLanes = 16;
constexpr int kRegisters = 32;

using Floats = float __attribute__((vector_size(64)));
using Ints = int __attribute__((vector_size(64)));
using Words = unsigned __attribute__((vector_size(64)));

// The unmasked forms of some intrinsics make GCC 12 warn of their own undefined operand.
constexpr __mmask16 kAllLanes = 0xffff;

inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

inline Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(kAllLanes, a, b); }

#define GPTKERN_MASKS
inline __mmask16 first_lanes(Index count) { return count > 0 ? (1u << count) - 1 : 0; }

inline Floats load_tail(const float* p, Index count, float padding) {
  return _mm512_mask_loadu_ps(padding - Floats{}, first_lanes(count), p);
}

inline void store_tail(float* p, Floats v, Index count) {
  _mm512_mask_storeu_ps(p, first_lanes(count), v);
}

#define GPTKERN_DOT_INT16
inline Ints dot_int16(Ints sums, Words a, Words b) {
#ifdef GPTKERN_DOT_INT8  // VNNI has both
  sums = Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
#else
  sums = Ints(Words(sums) + Words(_mm512_madd_epi16(__m512i(a), __m512i(b))));
#endif
  asm("" : "+v"(sums));  // or the compiler regroups the additions, and runs out of registers
  return sums;
}

#ifdef GPTKERN_DOT_INT8
// The instruction reads its inputs as unsigned, so they are stored with this added.
constexpr unsigned kInputBias = 128;

// Adds to each lane the products of its four bytes.
inline Ints dot_int8(Ints sums, Words inputs, Words weights) {
  return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(inputs), __m512i(weights)));
}
#endif

#ifdef GPTKERN_DOT_BFLOAT16
// Adds to each lane the products of its two bfloat16.
inline Floats dot_bfloat16(Floats sums, Words a, Words b) {
  return _mm512_dpbf16_ps(sums, __m512bh(a), __m512bh(b));
}
#endif

}  // namespace gptkern::cpu::GPTKERN_ISA
