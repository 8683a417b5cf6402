// Copies an operand in squares of 16 x 16 words, and transposes those if need be.
#pragma once

#include "cpu/kernels/dot.h"

namespace gptkern::cpu::GPTKERN_ISA {

// One square. Stored rows run along the channels if `AlongChannels`. Row i of the result goes to
// place(i).
template <DType Type, bool AlongChannels, bool Transpose, class Place>
[[gnu::always_inline]] inline void copy_square(const float* x, Index stride, const Place& place) {
  const Index apart = AlongChannels ? kChunkWords : kChunkWords * stride;
  for (int i = 0; i < kChunkWords; i += kLanes) {
    for (int j = 0; j < kChunkWords; j += kLanes) {
      Floats rows[kLanes];
      GPTKERN_UNROLL
      for (int r = 0; r < kLanes; ++r) {
        rows[r] = Floats(to_words<Type>(x + (i + r) * stride + j, apart));
      }
      if constexpr (Transpose) transpose(rows);
      GPTKERN_UNROLL
      for (int r = 0; r < kLanes; ++r) {
        store(Transpose ? place(j + r) + i : place(i + r) + j, rows[r]);
      }
    }
  }
}

// Copies a piece that needs centring, or that reaches past the operand, where it gets zeros.
inline void stage(const Operand& x, Index row, Index column, Index rows, Index columns,
                  float* out) {
  for (Index r = row; r < row + rows; ++r) {
    for (Index c = column; c < column + columns; c += kLanes, out += kLanes) {
      const Index left = x.columns - c;
      Floats v{};
      if (r < x.rows && left > 0) {
        v = load(x.data + r * x.stride + c, left);
        if (x.centre) v -= load(x.centre + c, left);
      }
      store(out, v);
    }
  }
}

// place(line, chunk, i) is where row i of a square goes. Squares go in the order of memory.
template <DType Type, bool AlongChannels, bool Transpose, class Place>
[[gnu::noinline]] void copy_squares(const Operand x, const PackRange s, const Place place) {
  constexpr Index kChannels = kChunkWords * kWordChannels<Type>;
  constexpr Index kRows = AlongChannels ? kSquareLines : kChannels;
  constexpr Index kColumns = AlongChannels ? kChannels : kSquareLines;
  const Index first_row = AlongChannels ? s.first_line : s.first_chunk * kChannels;
  const Index end_row = AlongChannels ? s.end_line : s.end_chunk * kChannels;
  const Index first_column = AlongChannels ? s.first_chunk * kChannels : s.first_line;
  const Index end_column = AlongChannels ? s.end_chunk * kChannels : s.end_line;
  const Index ahead = end_column - first_column <= 128 ? 3 * kRows : kRows;
  float staged[kRows * kColumns];
  for (Index row = first_row; row < end_row; row += kRows) {
    for (Index column = first_column; column < end_column; column += kColumns) {
      // The rows below come next, and rows are too short for the processor to foresee.
      const std::uintptr_t below =
          address_of(x.data) + ((row + ahead) * x.stride + column) * sizeof(float);
      for (Index i = 0; i < kRows * kColumns / kChunkWords; ++i) {
        prefetch<2>(below + (i % kRows * x.stride + i / kRows * kChunkWords) * sizeof(float));
      }
      const bool direct = !x.centre && row + kRows <= x.rows && column + kColumns <= x.columns;
      if (!direct) stage(x, row, column, kRows, kColumns, staged);
      const std::size_t line = AlongChannels ? row : column;
      const std::size_t chunk = s.chunks_before + (AlongChannels ? column : row) / kChannels;
      copy_square<Type, AlongChannels, Transpose>(
          direct ? x.data + row * x.stride + column : staged, direct ? x.stride : kColumns,
          [&](std::size_t i) { return place(line, chunk, i); });
    }
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
