// Packs the operands of training's products, which change too often to be packed at load.
//
// The matmul wants a left operand's words to run along the depth, and a right operand's across it.
// Either may be stored either way, so half of the four cases transpose as they pack.
#pragma once

#include "cpu/kernels/dot.h"

namespace gptkern::cpu::GPTKERN_ISA {

// Packs one square of 16 x 16 words, each of `Channels` values. Stored rows run along the depth if
// `AlongDepth`. Row i of the result goes to place(i).
template <int Channels, bool AlongDepth, bool Transpose, class Place>
[[gnu::always_inline]] inline void pack_square(const float* x, Index stride, const Place& place) {
  const Index partner = AlongDepth ? kChunkWords : kChunkWords * stride;
  const auto words = [&](const float* p) {
    if constexpr (Channels == 1) return load(p);
    return Floats(Words(round_to_bfloat16(load(p))) >> 16 |
                  Words(round_to_bfloat16(load(p + partner))));
  };
  for (int i = 0; i < kChunkWords; i += kLanes) {
    for (int j = 0; j < kChunkWords; j += kLanes) {
      Floats rows[kLanes];
      GPTKERN_UNROLL
      for (int r = 0; r < kLanes; ++r) rows[r] = words(x + (i + r) * stride + j);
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
template <int Channels, bool AlongDepth, bool Transpose, class Place>
void pack_squares(const Operand x, const Squares s, const Place place) {
  constexpr Index kDepth = kChunkWords * Channels;
  constexpr Index kRows = AlongDepth ? kSquareLines : kDepth;
  constexpr Index kColumns = AlongDepth ? kDepth : kSquareLines;
  const Index first_row = AlongDepth ? s.first_line : s.first_chunk * kDepth;
  const Index end_row = AlongDepth ? s.end_line : s.end_chunk * kDepth;
  const Index first_column = AlongDepth ? s.first_chunk * kDepth : s.first_line;
  const Index end_column = AlongDepth ? s.end_chunk * kDepth : s.end_line;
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
      const std::size_t line = AlongDepth ? row : column;
      const std::size_t chunk = s.chunks_before + (AlongDepth ? column : row) / kDepth;
      pack_square<Channels, AlongDepth, Transpose>(
          direct ? x.data + row * x.stride + column : staged, direct ? x.stride : kColumns,
          [&](std::size_t i) { return place(line, chunk, i); });
    }
  }
}

template <int Channels>
inline void pack_left_as(const Operand& x, const Squares& squares, Index chunks, Word* words) {
  const auto place = [=](std::size_t line, std::size_t chunk, std::size_t i) {
    return input_row<Float32Dot>({words, nullptr}, chunks, Index(line + i)) +
           chunk * kTileChunkWords;
  };
  x.transposed ? pack_squares<Channels, false, true>(x, squares, place)
               : pack_squares<Channels, true, false>(x, squares, place);
}

inline void pack_left(const Operand& x, const Squares& squares, DType dtype, Index chunks,
                      Word* words) {
  if (dtype == DType::float32) return pack_left_as<1>(x, squares, chunks, words);
  if constexpr (BFloat16Dot::kParts == 1) {
    pack_left_as<2>(x, squares, chunks, words);
  } else {
    // Without an instruction for bfloat16, inputs stay float32: two chunks for each of the
    // weights'.
    const Squares doubled{squares.first_line, squares.end_line, 2 * squares.first_chunk,
                          2 * squares.end_chunk, 2 * squares.chunks_before};
    pack_left_as<1>(x, doubled, 2 * chunks, words);
  }
}

inline void pack_right(const Operand& x, const Squares& squares, DType dtype, Index chunks,
                       Index plane_words, Word* words) {
  const auto place = [=](std::size_t line, std::size_t chunk, std::size_t word) {
    return words + (line / kPanelColumns * chunks + chunk) * kPlaneChunkWords +
           line % kPanelColumns + word % kPlanes * plane_words + word / kPlanes * kPanelColumns;
  };
  if (dtype == DType::float32) {
    x.transposed ? pack_squares<1, true, true>(x, squares, place)
                 : pack_squares<1, false, false>(x, squares, place);
  } else {
    x.transposed ? pack_squares<2, true, true>(x, squares, place)
                 : pack_squares<2, false, false>(x, squares, place);
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
