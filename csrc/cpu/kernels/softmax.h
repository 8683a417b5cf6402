// Softmax of one row, and its parts.
#pragma once

#include "cpu/simd/vector.h"

namespace gptkern::cpu::GPTKERN_ISA {

// Passes over NaN, which the exponentials that follow carry along by themselves.
inline float largest(const float* x, Index count) {
  Floats even = splat(-kInfinity), odd = even;  // two chains hide the latency
  Index i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = max(load(x + i), even);
    odd = max(load(x + i + kLanes), odd);
  }
  for (; i < count; i += kLanes) even = max(load(x + i, count - i, -kInfinity), even);
  return max_lanes(max(even, odd));
}

// What to subtract before taking exponentials. A row of nothing but -inf then gives zeros.
inline float softmax_peak(const float* x, Index count) {
  const float peak = largest(x, count);
  return peak == -kInfinity ? 0 : peak;
}

// Writes exp(x - peak), and returns what to multiply that by for a sum of 1. Each lane sums its
// own positions in order, so -inf at the end of a row changes no bit.
inline float exponentiate(const float* x, Index count, float* out) {
  const float peak = softmax_peak(x, count);
  Floats sums{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats weights = exp_negative(load(x + i, count - i, -kInfinity) - peak);
    store(out + i, weights, count - i);
    sums += weights;
  }
  const float sum = sum_lanes(sums);
  return sum == 0 ? 0 : 1 / sum;
}

inline void scale_row(const float* x, Index count, float factor, float* out) {
  for (Index i = 0; i < count; i += kLanes) {
    store(out + i, load(x + i, count - i) * factor, count - i);
  }
}

inline void add_row(const float* x, Index count, float* out) {
  for (Index i = 0; i < count; i += kLanes) {
    store(out + i, load(out + i, count - i) + load(x + i, count - i), count - i);
  }
}

inline void softmax(const float* x, Index count, float* out) {
  scale_row(out, count, exponentiate(x, count, out), out);
}

}  // namespace gptkern::cpu::GPTKERN_ISA
