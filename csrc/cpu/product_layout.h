// The two sides of a product, before and after packing. Like kernels.h, it holds only plain data.
//
// A product sums along its *channels*. Its *lines* are the rows of the left side and the columns of
// the right.
#pragma once

#include <cstdint>

#include "core/types.h"

namespace gptkern::cpu {

// One float32, two int16 or bfloat16, or four int8: what a lane multiplies in one instruction.
using Word = std::uint32_t;

constexpr Index kCacheLine = 64;  // bytes

// The right side is packed in panels of 32 columns, so that even 768 columns give 24 tasks.
constexpr Index kPanelColumns = 32;
// Channels are packed in chunks of 16 words, a cache line. Value j of word i is the chunk's
// channel 16 j + i, so packing is shifts and ors on whole vectors, and needs no shuffle.
constexpr Index kChunkWords = 16;
// How many channels a word holds, for each DType in order.
constexpr int kChannelsPerWord[] = {1, 2, 2, 4};
// The packer transposes squares of this many lines by one chunk.
constexpr Index kSquareLines = kChunkWords;
// int16 products are summed in 32 bits along runs of this many channels.
constexpr Index kInt16Run = 64;
constexpr float kInt16Peak = 32767;
// Scaling up values that are all below this would overflow, so they count as 0.
constexpr float kInt16Smallest = 1e-33f;
// Adding it to a small float rounds that to an integer, which the low bits then hold.
constexpr float kRoundingShift = 0x1.8p23f;

// An odd number of cache lines, so that a tile's rows do not all fall in one set of the cache. Each
// instruction set's file must have a copy of its own.
static constexpr Index row_stride(Index columns) { return (columns + 31) / 32 * 32 + 16; }

// A float32 matrix that is about to be packed. Its data need not be aligned.
struct Operand {
  const float* data;
  Index rows, columns, stride;  // as it is stored
  bool transposed = false;
  const float* centre = nullptr;  // of a right side: null, or what to subtract from each stored row
};

// How both sides of one product are packed.
struct Format {
  DType dtype;
  Index channels, chunks;
  bool paired = false;  // float32 only: see kernels/pairs.h
  // Integers and pairs are scaled. Each channel is multiplied by its factor on the left, and by the
  // inverse on the right. The other types have neither.
  const float *factors = nullptr, *inverse_factors = nullptr;
  NormView norm = {};  // is applied to each row first, unless its scale is null
  // Null, or a column that was subtracted from all of the right side's, and is to be added back.
  const float* centre = nullptr;
  bool bounded = false;  // whether integers' Rounding is measured, or left infinite
};

// What the packer takes at one call. A scaled format needs all of a line's chunks together.
struct PackRange {
  Index first_line, end_line;
  Index first_chunk, end_chunk;
  Index chunks_before;  // in the packed lines, from another operand
};

// Bounds for a scaled line: on its length before or after rounding, and on that of the difference.
template <class PerLine>
struct RoundingOf {
  PerLine length, error;
};
using Rounding = RoundingOf<float>;

struct RowScaling {
  float offset;  // the row times the format's centre
  float scale;   // what 1 stands for
  float pairs;   // the sum of its own pairs' products
  Rounding rounding;
};

struct PackedLeft {
  Word* words;  // [tile of rows][chunk][row][16]
  RowScaling* rows;
};

struct PackedRight {
  Word* words;        // [plane][panel][chunks * 16 / planes][32]
  Index plane_words;  // from one plane to the next
  // For scaled formats. The first two have a number for each column.
  float* scales = nullptr;
  Word* sums = nullptr;           // int8: of its values. Pairs: of its own pairs' products
  Rounding* roundings = nullptr;  // null, or the largest in each panel
};

// One thread's piece of a product. Unless it is a single row, it starts at a whole tile of rows.
struct Block {
  Index first_row, rows;
  Index first_panel, panels;
};

// Where a block goes. `data` and `bias` point at the block's own first row and column.
struct Output {
  float* data;
  Index stride;
  Index columns;  // those past this are padding
  const float* bias = nullptr;
  Activation activation = Activation::none;
  bool accumulate = false;
};

}  // namespace gptkern::cpu
