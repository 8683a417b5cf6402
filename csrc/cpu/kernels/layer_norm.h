// LayerNorm of one row, forward and backward. The residual add is part of its first pass.
#pragma once

#include "cpu/simd/vector.h"

namespace gptkern::cpu::GPTKERN_ISA {

// Gives a row a mean of 0 and a variance of 1.
struct Standardiser {
  float rough_mean, correction, inverse_deviation;

  Floats operator()(Floats x) const { return (x - rough_mean - correction) * inverse_deviation; }
};

// `sum` holds the row's sum, spread over its lanes.
inline Standardiser standardiser(const float* x, Index count, Floats sum, float eps) {
  const float size = static_cast<float>(count);
  // The first mean is only as fine as the values' size allows. The differences from it are exact
  // when they are small, and their own mean corrects it.
  const float rough_mean = sum_lanes(sum) / size;
  Floats differences{}, squares{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats difference = load(x + i, count - i, rough_mean) - rough_mean;
    differences += difference;
    squares = fma(difference, difference, squares);
  }
  const float correction = sum_lanes(differences) / size;
  const float variance = sum_lanes(squares) / size - correction * correction;
  return {rough_mean, correction, 1 / __builtin_sqrtf((variance < 0 ? 0 : variance) + eps)};
}

inline void layer_norm(const float* x, const float* residual, Index count, const NormView& norm,
                       float* out, float* total) {
  Floats sum{};
  for (Index i = 0; i < count; i += kLanes) {
    Floats v = load(x + i, count - i);
    if (residual) store(total + i, v += load(residual + i, count - i), count - i);
    sum += v;
  }
  if (residual) x = total;

  const Standardiser standardise = standardiser(x, count, sum, norm.eps);
  for (Index i = 0; i < count; i += kLanes) {
    const Index left = count - i;
    const Floats unit = standardise(load(x + i, left));
    store(out + i, fma(unit, load(norm.scale + i, left), load(norm.shift + i, left)), left);
  }
}

// With u the standardised row and g = d_out * scale, d_x = (g - mean(g) - u mean(g u)) / deviation:
// the norm forgets a row's mean and length, so the gradient has no part along either.
inline void layer_norm_backward(const float* d_out, const float* x, Index count,
                                const NormView& norm, float* d_x, bool accumulate, float* d_scale,
                                float* d_shift) {
  Floats sum{};
  for (Index i = 0; i < count; i += kLanes) sum += load(x + i, count - i);
  const Standardiser standardise = standardiser(x, count, sum, norm.eps);

  Floats along_mean{}, along_row{};
  for (Index i = 0; i < count; i += kLanes) {
    const Index left = count - i;
    const Floats d = load(d_out + i, left);
    const Floats unit = standardise(load(x + i, left, standardise.rough_mean));
    const Floats scaled = d * load(norm.scale + i, left);
    along_mean += scaled;
    along_row = fma(scaled, unit, along_row);
    store(d_scale + i, fma(d, unit, load(d_scale + i, left)), left);
    store(d_shift + i, d + load(d_shift + i, left), left);
  }
  const float mean = sum_lanes(along_mean) / static_cast<float>(count);
  const float slope = sum_lanes(along_row) / static_cast<float>(count);

  for (Index i = 0; i < count; i += kLanes) {
    const Index left = count - i;
    const Floats scaled = load(d_out + i, left) * load(norm.scale + i, left);
    const Floats d = fma(standardise(load(x + i, left)), splat(-slope), scaled - mean) *
                     standardise.inverse_deviation;
    store(d_x + i, accumulate ? load(d_x + i, left) + d : d, left);
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
