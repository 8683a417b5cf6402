// Equalising factors for a product whose sides are both packed just before use.
//
// A channel's *size* is the sum of its values' sizes. Their squares would underflow in a small
// gradient, and would let one outlier decide.
#pragma once

#include "cpu/kernels/lines.h"

namespace gptkern::cpu::GPTKERN_ISA {

inline Floats sizes_at(const Operand& x, Index row, Index column, Index count) {
  const Floats v = load(x.data + row * x.stride + column, count);
  return abs(x.centre ? v - load(x.centre + column, count) : v);
}

inline void sizes_of_rows(const Operand x, Index first, Index count, float* out) {
  constexpr int kChains = 4;
  for (Index row = first; row < first + count; ++row) {
    Floats sums[kChains] = {};
    const std::uintptr_t below = address_of(x.data) + (row + 2) * x.stride * sizeof(float);
    Index c = 0;
    for (; c + kChains * kLanes <= x.columns; c += kChains * kLanes) {
      GPTKERN_UNROLL
      for (int i = 0; i < kChains; ++i) {
        if (i * kLanes % kChunkWords == 0) prefetch<2>(below + (c + i * kLanes) * sizeof(float));
        sums[i] += sizes_at(x, row, c + i * kLanes, kLanes);
      }
    }
    for (; c < x.columns; c += kLanes) sums[0] += sizes_at(x, row, c, x.columns - c);
    out[row - first] = sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
}

inline void sizes_of_columns(const Operand x, Index first, Index count, float* out) {
  constexpr Index kRows = 4;
  for (Index i = 0; i < count; i += kLanes) store(out + i, Floats{});
  for (Index row = 0; row < x.rows; row += kRows) {
    for (Index i = 0; i < count; i += kLanes) {
      Floats sums = load(out + i);
      GPTKERN_UNROLL
      for (Index r = row; r < row + kRows; ++r) {
        prefetch<2>(address_of(x.data) + ((r + 2 * kRows) * x.stride + first + i) * sizeof(float));
        if (r < x.rows) sums += sizes_at(x, r, first + i, count - i);
      }
      store(out + i, sums);
    }
  }
}

// Rounding costs least when a channel is equally large on both sides. Without `a`, the weights `b`
// alone decide, and all its channels become alike. One that is zero on either side is left out.
inline void equalise(const Operand* a, const Operand& b, Index first, Index count, float* factors,
                     float* inverses) {
  (b.transposed ? sizes_of_columns : sizes_of_rows)(b, first, count, factors);
  if (a) (a->transposed ? sizes_of_rows : sizes_of_columns)(*a, first, count, inverses);
  for (Index i = 0; i < count; i += kLanes) {
    Floats factor = load(factors + i, count - i);
    if (a) factor = root(factor) * ratio(1, root(load(inverses + i, count - i)));
    store(factors + i, factor);
    store(inverses + i, ratio(1, factor, kInt16Smallest));
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
