// Normalises one row, for layer_norm.cu and for the matmul that fuses it.
#pragma once

#include "cuda/kernels/common.h"

namespace gptkern::cuda {

// Each 8 values up to in.stride go to place(column). If `centre` is set, returns this lane's part
// of its product with the unrounded result. More warps than one must be the whole block, and need
// `scratch`: shared memory for 2 kWarps values, which is in use until the next barrier.
template <int kWarps, class Place>
GPTKERN_DEVICE float normalize_row(const PaddedMatrix& in, Index row, const Norm& norm, Place place,
                                   const float* centre, float* scratch = nullptr) {
  // The first kHeld steps stay in registers through the three passes; others are read again.
  constexpr int kHeld = kWarps == 1 ? 4 : 2, kStep = kWarps * 32 * 8;
  const float* x = in.row<float>(row);
  const int first = threadIdx.x % (32 * kWarps) * 8;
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
  const float origin = x[0];
  const auto average = [&]([[maybe_unused]] int pass, auto term) {
    float sum = 0;
    each_run([&](const Eight<float>& run, int column) {
      float part = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) part += column + i < in.columns ? term(run[i] - origin) : 0;
      sum += part;
    });
    sum = reduce_lanes(sum, Sum());
    if constexpr (kWarps > 1) {
      float* of_warps = scratch + pass * kWarps;
      if (lane_index() == 0) of_warps[warp_index()] = sum;
      __syncthreads();
      sum = 0;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) sum += of_warps[warp];
    }
    return sum / in.columns;
  };
  const float mean = average(0, [](float value) { return value; });
  const float variance = average(1, [&](float value) { return (value - mean) * (value - mean); });
  const float factor = rsqrtf(variance + norm.eps);

  float product = 0;
  each_run([&](const Eight<float>& run, int column) {
    // Both are zero in the padding.
    const Eight<float> scale = load_eight(norm.scale + column);
    const Eight<float> shift = load_eight(norm.shift + column);
    float normed[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) normed[i] = (run[i] - origin - mean) * factor * scale[i] + shift[i];
    store_eight(place(column), normed);
    if (!centre) return;
    const Eight<float> weights = load_eight(centre + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) product += normed[i] * weights[i];
  });
  return product;
}

}  // namespace gptkern::cuda
