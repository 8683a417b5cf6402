// The two ways in which a product's lines meet the vectors, so that code which scales a line is
// written once for both.
#pragma once

#include "cpu/simd/vector.h"

namespace gptkern::cpu::GPTKERN_ISA {

template <int Distance = 1>
inline Floats hadamard_lanes(Floats v) {
  if constexpr (Distance == kLanes) {
    return v;
  } else {
    const Floats sign = (lane_numbers() & Distance) != 0 ? splat(-1.f) : splat(1.f);
    return hadamard_lanes<2 * Distance>(fma(v, sign, exchange<Distance>(v)));
  }
}

// Lines that are stored along their channels go one at a time: a vector holds some of its channels.
struct OneRow {
  using PerLine = float;
  static constexpr Index kChannels = kLanes, kStride = 1;
  static Floats factors(const float* all, Index k) { return load(all + k); }
  static float sum(Floats v) { return sum_lanes(v); }
  static float largest(Floats v) { return max_lanes(v); }
  static Floats multiply_add(Floats a, Floats b, Floats c) { return fma(a, b, c); }
  static Floats rotate_lanes(Floats v) { return hadamard_lanes(v); }
};

// The others go side by side, as [channel][Width]: a vector holds one channel of several lines.
template <Index Width>
struct ManyColumns {
  using PerLine = Floats;
  static constexpr Index kChannels = 1, kStride = Width;
  static Floats factors(const float* all, Index k) { return splat(all[k]); }
  static Floats sum(Floats v) { return v; }
  static Floats largest(Floats v) { return v; }
  // Unfused, so that every instruction set rounds the weights alike.
  static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
  static Floats rotate_lanes(Floats v) { return v; }
};

inline float root(float x) { return __builtin_sqrtf(x); }

inline Floats root(Floats v) {
  for (int i = 0; i < kLanes; ++i) v[i] = root(v[i]);
  return v;
}

// numerator / x, or 0 where x is not above `least`.
template <class PerLine>
inline PerLine ratio(float numerator, PerLine x, float least = 0) {
  return x > least ? numerator / x : PerLine{};
}

}  // namespace gptkern::cpu::GPTKERN_ISA
