// Attention's products: a few rows by a matrix that is small enough to need no packing.
#pragma once

#include "cpu/simd/vector.h"

namespace gptkern::cpu::GPTKERN_ISA {

using BFloat16 = std::uint16_t;

inline Floats load_page(const float* p) { return load(p); }
inline Floats load_page(const BFloat16* p) { return Floats(load_shorts(p) << 16); }

// c = (c, or else 0) + a @ b, times `scale`, with a (Rows, depth) and b (depth, columns).
template <class Element>
struct SmallProduct {
  const float* a;
  Index a_stride;
  const Element* b;
  Index b_stride;
  Index depth;
  float* c;
  Index c_stride;
  bool accumulate;
  float scale;
};

template <int Rows, int Columns, class Element>
[[gnu::noinline]] void product_tile(const SmallProduct<Element>& p, Index first_column) {
  constexpr int kVectors = tile_vectors(Rows, Columns / kLanes);
  for (Index column = first_column; column < first_column + Columns; column += kVectors * kLanes) {
    float* const c = p.c + column;
    const Index c_stride = p.c_stride;
    Floats sums[Rows][kVectors];
    GPTKERN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      GPTKERN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = p.accumulate ? load(c + r * c_stride + v * kLanes) : Floats{};
      }
    }
    const Element* b = p.b + column;
    for (Index k = 0; k < p.depth; ++k, b += p.b_stride) {
      Floats row[kVectors];
      GPTKERN_UNROLL
      for (int v = 0; v < kVectors; ++v) row[v] = load_page(b + v * kLanes);
      GPTKERN_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const Floats a = splat(p.a[r * p.a_stride + k]);
        GPTKERN_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(a, row[v], sums[r][v]);
      }
    }
    const float scale = p.scale;
    GPTKERN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      GPTKERN_UNROLL
      for (int v = 0; v < kVectors; ++v) store(c + r * c_stride + v * kLanes, sums[r][v] * scale);
    }
  }
}

// Rounds `columns` up to a multiple of 16.
template <int Rows, class Element>
inline void product(const SmallProduct<Element>& p, Index columns) {
  for (Index column = 0; column < columns; column += 64) {
    const Index left = columns - column;
    left > 48   ? product_tile<Rows, 64>(p, column)
    : left > 32 ? product_tile<Rows, 48>(p, column)
    : left > 16 ? product_tile<Rows, 32>(p, column)
                : product_tile<Rows, 16>(p, column);
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
