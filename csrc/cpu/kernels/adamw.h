// The gradient's norm, and AdamW in one pass: each value reads 16 bytes, and writes 12.
#pragma once

#include "cpu/simd/vector.h"

namespace gptkern::cpu::GPTKERN_ISA {

inline float sum_of_squares(const float* x, Index count) {
  constexpr int kStreams = 8;  // one would wait for its own sum, and for its memory
  const Index part = count / (kStreams * kLanes) * kLanes;
  Floats sums[kStreams] = {};
  for (Index i = 0; i < part; i += kLanes) {
    GPTKERN_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      const Floats v = load(x + s * part + i);
      sums[s] = fma(v, v, sums[s]);
    }
  }
  Floats total{};
  for (const Floats& some : sums) total += some;
  for (Index i = kStreams * part; i < count; i += kLanes) {
    const Floats v = load(x + i, count - i);
    total = fma(v, v, total);
  }
  return sum_lanes(total);
}

// Compilers make one instruction of it.
inline Floats square_root(Floats v) {
  float lanes[kLanes];
  store(lanes, v);
  GPTKERN_KEEP_LOOP
  for (float& lane : lanes) lane = __builtin_sqrtf(lane);
  return load(lanes);
}

inline void adamw(const AdamWStep& step, const float* gradient, Index count, float* values,
                  float* first_moment, float* second_moment) {
  const AdamWStep s = step;  // a copy stays in registers
  for (Index i = 0; i < count; i += kLanes) {
    const Index left = count - i;
    const Floats g = load(gradient + i, left) * s.gradient_scale;
    Floats first = load(first_moment + i, left);
    first = fma(g - first, splat(s.first_rate), first);
    const Floats second = fma(g * s.second_rate, g, load(second_moment + i, left) * s.beta2);
    const Floats size = fma(square_root(second), splat(s.second_scale), splat(s.eps));
    store(first_moment + i, first, left);
    store(second_moment + i, second, left);
    store(values + i, load(values + i, left) * s.kept_weight - first / size * s.step_size, left);
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
