// The vector layer that every kernel is written over: one instruction set's header, and all that
// follows from it. Floats, Ints and Words have C++'s operators; a cast between them keeps the bits.
#pragma once

#include <utility>

#include "cpu/kernels.h"
#include GPTKERN_SIMD_HEADER

// For loops over registers, which exist only when unrolled.
#define GPTKERN_UNROLL _Pragma("GCC unroll 16")
// For a loop that fills the registers: given two steps at once, compilers spill.
#define GPTKERN_KEEP_LOOP _Pragma("GCC unroll 1")

namespace gptkern::cpu::GPTKERN_ISA {

#ifdef __clang__
constexpr bool kClang = true;
#else
constexpr bool kClang = false;
#endif

constexpr float kInfinity = __builtin_inff();
constexpr float kNaN = __builtin_nanf("");

constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }

// How many of a row's `vectors` a tile of `rows` rows takes at once. It needs a register for each
// sum, one for each vector of the other operand, and one for a broadcast. A lone row uses each
// vector once, so they share a register, and it can read a page's rows whole, as one stream.
constexpr int tile_vectors(int rows, int vectors) {
  const auto registers = [rows](int count) { return rows * count + (rows == 1 ? 1 : count) + 1; };
  int count = vectors;
  while (vectors % count != 0 || registers(count) > kRegisters) --count;
  return count;
}

inline Floats splat(float value) { return value - Floats{}; }
inline Words splat(Word value) { return value + Words{}; }

template <class Vector = Floats>
inline Vector load(const void* p) {
  Vector v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}

template <class Vector>
inline void store(void* p, Vector v) {
  __builtin_memcpy(p, &v, sizeof v);
}

#ifndef GPTKERN_MASKS
[[gnu::noinline, gnu::cold]] inline Floats load_tail(const float* p, Index count, float padding) {
  Floats v = splat(padding);
  for (Index i = 0; i < count; ++i) v[i] = load<float>(p + i);
  return v;
}

[[gnu::noinline, gnu::cold]] inline void store_tail(float* p, Floats v, Index count) {
  for (Index i = 0; i < count; ++i) p[i] = v[i];
}
#endif

// These two touch no more than `count` floats. A tail thus runs the same code as the rest.
inline Floats load(const float* p, Index count, float padding = 0) {
  return count >= kLanes ? load(p) : load_tail(p, count, padding);
}

inline void store(float* p, Floats v, Index count) {
  count >= kLanes ? store(p, v) : store_tail(p, v, count);
}

inline std::uintptr_t address_of(const void* p) { return reinterpret_cast<std::uintptr_t>(p); }

// Asks for a line to be brought to a level of the cache. The address need not be anybody's.
// Unless it is inlined at once, GCC sees a call without effect and drops it.
template <int Level>
[[gnu::always_inline]] inline void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 4 - Level);
}

// Lane i of the result is lane Source{}(i) of `a` and `b` laid end to end.
template <class Source, int... Lane>
inline Floats shuffle(Floats a, Floats b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Source{}(Lane)...);
#else
  return __builtin_shuffle(a, b, Ints{Source{}(Lane)...});
#endif
}

using Lanes = std::make_integer_sequence<int, kLanes>;

// Swaps each lane with the one at `Distance`, a power of two.
template <int Distance>
inline Floats exchange(Floats v) {
  const auto source = [](int lane) { return lane ^ Distance; };
  return shuffle<decltype(source)>(v, v, Lanes{});
}

// Within each quad of lanes, those of the first or second half of `a` and of `b`, taken in turn.
template <int Half>
inline Floats interleave(Floats a, Floats b) {
  const auto source = [](int i) { return i % 2 * kLanes + i / 4 * 4 + 2 * Half + i % 4 / 2; };
  return shuffle<decltype(source)>(a, b, Lanes{});
}

// The even or odd quads of `a`, and then those of `b`.
template <int Odd>
inline Floats alternate_quads(Floats a, Floats b) {
  const auto source = [](int lane) { return (lane / 4 * 2 + Odd) * 4 % (2 * kLanes) + lane % 4; };
  return shuffle<decltype(source)>(a, b, Lanes{});
}

// Transposes each 4 x 4, and then the square of those, since each such shuffle is one quick
// instruction. A round rotates the bits of an element's place by one.
[[gnu::always_inline]] inline void transpose(Floats (&rows)[kLanes]) {
  Floats next[kLanes];
  GPTKERN_UNROLL
  for (int round = 1; round < kLanes; round *= 2) {
    GPTKERN_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      if (round < 4) {
        const int r = i / 2 * 4 + i % 2;
        next[2 * i] = interleave<0>(rows[r], rows[r + 2]);
        next[2 * i + 1] = interleave<1>(rows[r], rows[r + 2]);
      } else {
        const int r = i / 4 * 8 + i % 4, other = (r + 4) % kLanes;
        next[i] = alternate_quads<0>(rows[r], rows[other]);
        next[i + kLanes / 2] = alternate_quads<1>(rows[r], rows[other]);
      }
    }
    GPTKERN_UNROLL
    for (int r = 0; r < kLanes; ++r) rows[r] = next[r];
  }
}

inline Ints lane_numbers() {
  return []<int... Lane>(std::integer_sequence<int, Lane...>) { return Ints{Lane...}; }(Lanes{});
}

template <int Distance = kLanes / 2>
inline float sum_lanes(Floats v) {
  if constexpr (Distance == 0) {
    return v[0];
  } else {
    return sum_lanes<Distance / 2>(v + exchange<Distance>(v));
  }
}

template <int Distance = kLanes / 2>
inline float max_lanes(Floats v) {
  if constexpr (Distance == 0) {
    return v[0];
  } else {
    return max_lanes<Distance / 2>(max(v, exchange<Distance>(v)));
  }
}

template <class Vector>
inline Floats to_floats(Vector v) {
  return __builtin_convertvector(v, Floats);
}

inline Floats abs(Floats v) { return Floats(Words(v) & 0x7fffffff); }

// The nearest bfloat16, ties to even.
inline Floats round_to_bfloat16(Floats v) {
  const Words bits = Words(v);
  const Floats rounded = Floats((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
  return v == v ? rounded : splat(kNaN);
}

// exp(x) for x <= 0, within 3e-7 of itself. NaN stays NaN. Below -87 it is exactly 0, which spares
// the slow arithmetic of subnormals.
inline Floats exp_negative(Floats x) {
  // x = n log 2 + r, with log 2 in two parts so that the first product is exact.
  const Floats shifted = fma(x, splat(1.44269504f), splat(kRoundingShift + 127));
  const Floats n = shifted - (kRoundingShift + 127);
  const Floats r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));
  Floats series = fma(r, splat(1.f / 720), splat(1.f / 120));
  series = fma(series, r, splat(1.f / 24));
  series = fma(series, r, splat(1.f / 6));
  series = fma(series, r, splat(1.f / 2));
  series = fma(series, r, splat(1.f));
  series = fma(series, r, splat(1.f));
  const Floats two_to_n = Floats(Words(shifted) << 23);
  return x < -87.f ? Floats{} : series * two_to_n;
}

}  // namespace gptkern::cpu::GPTKERN_ISA
