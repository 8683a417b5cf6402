// One warp normalises one row, for layer_norm.cu and for the matmul that fuses it.
#pragma once

#include "cuda/kernels/common.h"

namespace gptkern::cuda {

// Fills `out` to in.stride. If `centre` is set, returns this lane's part of its product with the
// unrounded result.
template <class T>
GPTKERN_DEVICE float normalize_row(const Matrix& in, Index row, const Norm& norm, T* out,
                                   const float* centre = nullptr) {
  // The first 1,024 values stay in registers through the three passes; others are read again.
  constexpr int kHeld = 4, kStep = 32 * 8;
  const float* x = in.row<float>(row);
  const int first = lane_index() * 8;
  Eight<float> held[kHeld] = {};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * kStep < in.stride) held[i] = load_eight(x + first + i * kStep);
  }
  const auto each_run = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (first + i * kStep < in.stride) visit(held[i], first + i * kStep);
    }
#pragma unroll 1
    for (int column = first + kHeld * kStep; column < in.stride; column += kStep) {
      visit(load_eight(x + column), column);
    }
  };

  // Measuring from the first value keeps the digits of a row like 1e4 plus small noise.
  const float origin = __shfl_sync(kAllLanes, held[0][0], 0);
  const auto average = [&](auto term) {
    float sum = 0;
    each_run([&](const Eight<float>& run, int column) {
      float part = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) part += column + i < in.columns ? term(run[i] - origin) : 0;
      sum += part;
    });
    return reduce_lanes(sum, Sum()) / in.columns;
  };
  const float mean = average([](float value) { return value; });
  const float variance = average([&](float value) { return (value - mean) * (value - mean); });
  const float factor = rsqrtf(variance + norm.eps);

  float product = 0;
  each_run([&](const Eight<float>& run, int column) {
    // Both are zero in the padding.
    const Eight<float> scale = load_eight(norm.scale + column);
    const Eight<float> shift = load_eight(norm.shift + column);
    float normed[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) normed[i] = (run[i] - origin - mean) * factor * scale[i] + shift[i];
    store_eight(out + column, normed);
    if (!centre) return;
    const Eight<float> weights = load_eight(centre + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) product += normed[i] * weights[i];
  });
  return product;
}

}  // namespace gptkern::cuda
