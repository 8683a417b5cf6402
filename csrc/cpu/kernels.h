// The kernels of one instruction set, as a table of plain functions that each run on one thread.
//
// Only plain data crosses this line. An inline function shared by both sides would be compiled
// with wide instructions too, and the linker might keep that copy for every processor.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/adamw.h"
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

// A float32 matrix that is about to be multiplied.
struct Operand {
  const float* data;
  Index rows, columns, stride;  // as it is stored
  bool transposed = false;
  const float* centre = nullptr;  // null, or what to subtract from every stored row
};

// Operands are packed in squares of this many lines (rows on the left of a product, and columns on
// the right) by one chunk of depth.
constexpr Index kSquareLines = kChunkWords;

// The squares that one thread packs.
struct Squares {
  Index first_line, end_line;
  Index first_chunk, end_chunk;
  Index chunks_before;  // in the packed depth, from another operand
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

// A value is dropped when its draw, of 24 bits, is below the threshold.
struct DropoutRate {
  std::uint32_t threshold = 0;
  float kept_scale = 1;
};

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
  DropoutRate dropout = {};                     // of the softmax's result
  const std::uint32_t* dropout_keys = nullptr;  // one for each query, unless nothing is dropped
};

// Queries go through a page in strips of this many, while it is in the first-level cache.
constexpr Index kStripQueries = 24;

// The steps of one strip's attention, in order. Scoring and mixing treat each page by itself.
enum class AttentionStep { score, weigh, mix, total };

// What the way back through one head of one sequence needs, beside all its Queries. The keys, the
// values and the three gradients have the queries' stride.
struct HeadGradients {
  const float *k, *v;
  Index keys, head_dim;
  const float* d_out;  // with the queries' out_stride
  float *d_q, *d_k, *d_v;
};

// What the matmul holds in registers at once.
struct TileShape {
  Index rows, panels;
};

struct Kernels {
  const char* name;
  TileShape tile;
  // A panel's words are dealt out to this many planes of memory, like cards: a power of two.
  Index planes;
  bool rounds_bfloat16_inputs;  // or only the weights are rounded

  Index (*input_words)(const PackedView&);  // for each row
  // `scratch` holds a float for each channel, padded to whole chunks.
  void (*prepare)(const PackedView&, const float* x, Index row, const Inputs&, float* scratch);
  // Into the layouts that `multiply` reads, for float32 or bfloat16. `chunks` is the depth.
  void (*pack_left)(const Operand&, const Squares&, DType, Index chunks, Word* words);
  void (*pack_right)(const Operand&, const Squares&, DType, Index chunks, Index plane_words,
                     Word* words);
  // `scratch` holds a word for each of the block's rows and columns.
  void (*multiply)(const PackedView&, const Inputs&, const Block&, const Output&, Word* scratch);

  // With a `residual`, writes x + residual to `total` and its norm to `out`.
  void (*layer_norm)(const float* x, const float* residual, Index count, const NormView&,
                     float* out, float* total);
  // Adds to all three gradients, except that it overwrites d_x unless told to `accumulate`.
  void (*layer_norm_backward)(const float* d_out, const float* x, Index count, const NormView&,
                              float* d_x, bool accumulate, float* d_scale, float* d_shift);
  void (*gelu)(const float* x, Index count, Activation, float* out);
  void (*gelu_backward)(const float* d_out, const float* x, Index count, Activation, float* d_x);
  void (*softmax)(const float* x, Index count, float* out);
  // In these three, `out` may be `x`. The first is its own backward kernel.
  void (*dropout)(const float* x, Index count, std::uint32_t key, DropoutRate, float* out);
  void (*scale)(const float* x, Index count, float factor, float* out);
  void (*add)(const float* x, Index count, float* out);

  void (*append)(const Pages&, Index position, Index count, const float* keys, const float* values,
                 Index stride);
  // `scratch` holds kStripQueries rows of (keys + 2 value_width + 128) floats.
  void (*attend)(const Pages&, const Queries&, float* scratch);
  // The same bits for one strip, a step at a time, so that threads can share its pages. Scoring and
  // mixing take the pages from position `begin` to `end`. `shared` lasts through all the steps, and
  // holds (64 + value_width) floats for each query and page, and for one page more.
  void (*attend_step)(const Pages&, const Queries&, AttentionStep, Index begin, Index end,
                      float* shared);
  void (*attend_backward)(const Queries&, const HeadGradients&, float* scratch);
  Index (*attend_backward_scratch)(Index keys, Index head_dim);  // floats

  // `marked` is null, or 1 for each marked column and 0 for the others.
  SlabSummary (*summarise)(const float* logits, Index count, float target, const float* marked);
  // NaN if any value is.
  float (*maximum)(const float* x, Index count);
  // out = exp((logits - peak) / temperature); returns their sum.
  float (*weigh)(const float* logits, Index count, float peak, float temperature, float* out);

  float (*sum_of_squares)(const float* x, Index count);
  void (*adamw)(const AdamWStep&, const float* gradient, Index count, float* values,
                float* first_moment, float* second_moment);
};

}  // namespace gptkern::cpu
