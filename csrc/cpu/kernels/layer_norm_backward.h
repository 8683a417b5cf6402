// LayerNorm's gradients for one row.
//
// With u the standardised row and g = d_out * scale, d_x = (g - mean(g) - u mean(g u)) / deviation:
// the norm forgets a row's mean and length, so the gradient has no part along either.
#pragma once

#include "cpu/kernels/layer_norm.h"

namespace gptkern::cpu::GPTKERN_ISA {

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
