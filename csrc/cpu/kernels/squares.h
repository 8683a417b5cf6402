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

// Plain float32 goes in smaller squares, of one vector by as many rows.

// Squares go by in the order of memory. Along long rows the processor looks far ahead by itself.
constexpr Index squares_ahead(Index columns, Index stride) {
  return columns <= 128 ? 2 * kLanes * stride : 3 * kChunkWords;
}

// The transpose of a square of x, with zeros past its `rows` and `columns`. It asks for the square
// that lies `ahead` floats on.
[[gnu::always_inline]] inline void load_turned(const float* x, Index stride, Index rows,
                                               Index columns, Index ahead,
                                               Floats (&square)[kLanes]) {
  std::uintptr_t row = address_of(x);
  GPTKERN_UNROLL
  for (int r = 0; r < kLanes; ++r, row += stride * sizeof(float)) {
    asm("" : "+r"(row));  // or the compiler keeps every row's address, and spills them
    square[r] = Floats{};
    if (r >= rows) continue;
    square[r] = load(reinterpret_cast<const float*>(row), columns);
    prefetch<1>(row + ahead * sizeof(float));
  }
  transpose(square);
}

// out = x^T. It touches nothing outside the two matrices.
inline void transpose_matrix(const float* x, Index stride, Index rows, Index columns, float* out,
                             Index out_stride) {
  const Index ahead = squares_ahead(columns, stride);
  for (Index row = 0; row < rows; row += kLanes) {
    for (Index column = 0; column < columns; column += kLanes) {
      const auto turn = [&](Index height, Index width) __attribute__((always_inline)) {
        Floats square[kLanes];
        load_turned(x + row * stride + column, stride, height, width, ahead, square);
        GPTKERN_UNROLL
        for (int r = 0; r < kLanes; ++r) {
          if (r < width) store(out + (column + r) * out_stride + row, square[r], height);
        }
      };
      const bool whole = row + kLanes <= rows && column + kLanes <= columns;
      whole ? turn(kLanes, kLanes) : turn(rows - row, columns - column);
    }
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
