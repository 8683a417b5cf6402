// LayerNorm of one row, with the residual add in its first pass.
#pragma once

#include "cpu/simd/vector.h"

namespace gptkern::cpu::GPTKERN_ISA {

inline void layer_norm(const float* x, const float* residual, Index count, const NormView& norm,
                       float* out, float* total) {
  const float size = static_cast<float>(count);
  Floats sum{};
  for (Index i = 0; i < count; i += kLanes) {
    Floats v = load(x + i, count - i);
    if (residual) store(total + i, v += load(residual + i, count - i), count - i);
    sum += v;
  }
  if (residual) x = total;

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
  const float inverse = 1 / __builtin_sqrtf((variance < 0 ? 0 : variance) + norm.eps);

  for (Index i = 0; i < count; i += kLanes) {
    const Index left = count - i;
    const Floats unit = (load(x + i, left) - rough_mean - correction) * inverse;
    store(out + i, fma(unit, load(norm.scale + i, left), load(norm.shift + i, left)), left);
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
