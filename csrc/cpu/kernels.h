// The kernels of one instruction set, as a table of plain functions that each run on one thread.
//
// Only plain data crosses this line. An inline function shared by both sides would be compiled
// with wide instructions too, and the linker might keep that copy for every processor.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/types.h"

namespace gptkern::cpu {

// One float32, two int16 or bfloat16, or four int8: what a lane multiplies in one instruction.
using Word = std::uint32_t;

constexpr Index kCacheLine = 64;  // bytes

// A matrix is packed in panels of 32 columns, so that even 768 columns give 24 tasks.
constexpr Index kPanelColumns = 32;
// Input channels are packed in chunks of 16 words, a cache line. Value j of word i is the chunk's
// channel 16 j + i, so packing is shifts and ors on whole vectors, and needs no shuffle.
constexpr Index kChunkWords = 16;
// int8 channels are rotated in blocks of this many: one chunk.
constexpr Index kRotationBlock = 64;
// int16 products are summed in 32 bits along runs of this many channels. Rows and columns are
// scaled so that no run is longer than kInt16Length. Rounding lengthens one by at most sqrt(64) /
// 2 = 4, and by Cauchy and Schwarz no sum, whole or partial, passes 46,304^2, which is below 2^31.
constexpr Index kInt16Run = 64;
constexpr float kInt16Length = 46300, kInt16Peak = 32767;
// Scaling up values that are all below this would overflow, so they count as 0.
constexpr float kInt16Smallest = 1e-33f;
// Adding it to a small float rounds that to an integer, which the low bits then hold.
constexpr float kRoundingShift = 0x1.8p23f;

// A packed matrix, with what must be done to a row before it is multiplied by it.
struct PackedView {
  DType dtype;
  Index channels;
  Index chunks;
  const Word* words;     // [plane][panel][chunks * 16 / planes][32]
  Index plane_words;     // from one plane to the next
  const float* scales;   // integers: one for each column
  const Word* sums;      // int8: of each column's values
  NormView norm;         // scale is null for none
  const float* centre;   // null, or what was subtracted from every column
  const float* factors;  // integers: multiplies each channel
};

struct RowFacts {
  float offset;  // the row times the matrix's centre
  float scale;   // integers: what 1 stands for
  float length;  // int8: of the row before rounding
  float error;   // integers: the length of what rounding changed
};

// Rows made ready for one matrix: [tile of rows][chunk][row][16].
struct Inputs {
  Word* words;
  RowFacts* facts;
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

// What scoring needs of a slab of one row's logits, with e = exp(logit - peak).
struct SlabSummary {
  float peak;
  float sum;       // of e
  float weighted;  // of e * (logit - peak)
  float above;     // how many logits exceed the target's
  // The marked columns have a peak of their own: far below the other, all their e would be 0.
  float marked_peak = 0, marked_sum = 0;
};

// One head's part of each page: its keys, as [key_rows][64], then its values, in rows of
// value_width. In float32 there is a row for each channel of the keys, and for each position of the
// values. In int16 a row holds two, and the keys follow the scales of the keys and of the values.
struct Pages {
  std::byte* const* table;
  Index offset;  // of the head in each page, in bytes
  Index head_dim;
  Index key_rows;
  Index value_width;  // head_dim, rounded up to 16
  bool int16;         // otherwise float32
};
constexpr Index kPageScaleRows = 2;

// Consecutive queries of one head.
struct Queries {
  const float* data;
  Index stride;
  Index count;
  Index keys;        // how many the first query sees; may be 0 or less
  bool causal;       // each further query sees one more
  const bool* mask;  // null, or the first query's flags; for float32 pages only
  Index mask_stride;
  float scale;
  float* out;
  Index out_stride;
};

// Queries go through a page in strips of this many, while it is in the first-level cache.
constexpr Index kStripQueries = 24;

// The steps of one strip's attention, in order. Scoring and mixing treat each page by itself.
enum class AttentionStep { score, weigh, mix, total };

// What the matmul holds in registers at once.
struct TileShape {
  Index rows, panels;
};

struct TrainingKernels;

struct Kernels {
  const char* name;
  const TrainingKernels* training;
  TileShape tile;
  // A panel's words are dealt out to this many planes of memory, like cards: a power of two.
  Index planes;
  bool rounds_bfloat16_inputs;  // or only the weights are rounded

  Index (*input_words)(const PackedView&);  // for each row
  // `scratch` holds a float for each channel, padded to whole chunks.
  void (*prepare)(const PackedView&, const float* x, Index row, const Inputs&, float* scratch);
  // `scratch` holds a word for each of the block's rows and columns.
  void (*multiply)(const PackedView&, const Inputs&, const Block&, const Output&, Word* scratch);

  // With a `residual`, writes x + residual to `total` and its norm to `out`.
  void (*layer_norm)(const float* x, const float* residual, Index count, const NormView&,
                     float* out, float* total);
  void (*gelu)(const float* x, Index count, Activation, float* out);
  void (*softmax)(const float* x, Index count, float* out);

  void (*append)(const Pages&, Index position, Index count, const float* keys, const float* values,
                 Index stride);
  // `scratch` holds kStripQueries rows of (keys + 2 value_width + 128) floats.
  void (*attend)(const Pages&, const Queries&, float* scratch);
  // The same bits for one strip, a step at a time, so that threads can share its pages. Scoring and
  // mixing take the pages from position `begin` to `end`. `shared` lasts through all the steps, and
  // holds (64 + value_width) floats for each query and page, and for one page more.
  void (*attend_step)(const Pages&, const Queries&, AttentionStep, Index begin, Index end,
                      float* shared);

  // `marked` is null, or 1 for each marked column and 0 for the others.
  SlabSummary (*summarise)(const float* logits, Index count, float target, const float* marked);
  // NaN if any value is.
  float (*maximum)(const float* x, Index count);
  // out = exp((logits - peak) / temperature); returns their sum.
  float (*weigh)(const float* logits, Index count, float peak, float temperature, float* out);
};

}  // namespace gptkern::cpu
