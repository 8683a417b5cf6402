// Attention's products: a few rows by a matrix that is small enough to need no packing.
#pragma once

#include "cpu/kernels/dot.h"

namespace gptkern::cpu::GPTKERN_ISA {

constexpr int kGroupQueries = 6;  // x 4 vectors = 24 accumulators of 32, or x 2 = 12 of 16

// c = (c, or else 0) + a @ b, times `scale`, with a (Rows, depth) and b (depth, columns).
struct SmallProduct {
  const float* a;
  Index a_stride;
  const float* b;
  Index b_stride;
  Index depth;
  float* c;
  Index c_stride;
  bool accumulate;
  float scale;
};

template <int Rows, int Columns>
[[gnu::noinline]] void product_tile(const SmallProduct& p, Index first_column) {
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
    const float* b = p.b + column;
    for (Index k = 0; k < p.depth; ++k, b += p.b_stride) {
      Floats row[kVectors];
      GPTKERN_UNROLL
      for (int v = 0; v < kVectors; ++v) row[v] = load(b + v * kLanes);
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

// The same in words of two int16, with a scale for each row, and perhaps for each column.
struct Int16Product {
  const Word* a = nullptr;  // [chunk][part][row][16]
  Index a_stride = 0;       // from one part to the next
  const float* a_scales = nullptr;
  const Word* b = nullptr;
  Index b_stride = 0;
  const float* b_scales = nullptr;
  Index depth = 0;  // in words
  float* c = nullptr;
  Index c_stride = 0;
  bool accumulate = false;
};

template <int Rows, int Columns>
[[gnu::noinline]] void product_tile(const Int16Product& p, Index first_column) {
  constexpr int kVectors = tile_vectors(Rows, Columns / kLanes);
  for (Index column = first_column; column < first_column + Columns; column += kVectors * kLanes) {
    Int16Dot::Sums sums[Rows][kVectors];
    clear(sums);
    const Word* a = p.a;
    for (Index chunk = 0; chunk < p.depth; chunk += kChunkWords) {
      const Index words = lesser(kChunkWords, p.depth - chunk);
      GPTKERN_UNROLL
      for (int part = 0; part < Int16Dot::kParts; ++part, a += p.a_stride) {
        const Word* b = p.b + chunk * p.b_stride + column;
        GPTKERN_KEEP_LOOP
        for (Index k = 0; k < words; ++k, b += p.b_stride) add_step<Int16Dot>(sums, a + k, b, part);
      }
    }
    const Int16Product own = p;  // which the stores cannot change
    GPTKERN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Index at = column + v * kLanes;
      const Floats b_scales = own.b_scales ? load(own.b_scales + at) : splat(1.f);
      GPTKERN_UNROLL
      for (int r = 0; r < Rows; ++r) {
        float* const c = own.c + r * own.c_stride + at;
        const Floats value = to_floats(sums[r][v]) * b_scales * own.a_scales[r];
        store(c, own.accumulate ? load(c) + value : value);
      }
    }
  }
}

// Rounds `columns` up to a multiple of 16.
template <int Rows, class Product>
inline void product(const Product& p, Index columns) {
  for (Index column = 0; column < columns; column += 64) {
    const Index left = columns - column;
    left > 48   ? product_tile<Rows, 64>(p, column)
    : left > 32 ? product_tile<Rows, 48>(p, column)
    : left > 16 ? product_tile<Rows, 32>(p, column)
                : product_tile<Rows, 16>(p, column);
  }
}

// Any number of rows, by 64 x 64 pieces of b that stay in the first-level cache meanwhile.
inline void blocked_product(const SmallProduct& whole, Index rows, Index columns) {
  for (Index column = 0; column < columns; column += 64) {
    const Index width = lesser(64, columns - column);
    Index k = 0;
    do {
      SmallProduct p = whole;
      p.a += k;
      p.b += k * p.b_stride + column;
      p.c += column;
      p.depth = lesser(64, whole.depth - k);
      p.accumulate |= k > 0;
      k += p.depth;
      if (k < whole.depth) p.scale = 1;
      for (Index left = rows; left > 0;) {
        const Index taken = left >= 6 ? 6 : left >= 2 ? 2 : 1;
        taken == 6   ? product<6>(p, width)
        : taken == 2 ? product<2>(p, width)
                     : product<1>(p, width);
        p.a += taken * p.a_stride;
        p.c += taken * p.c_stride;
        left -= taken;
      }
    } while (k < whole.depth);
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
