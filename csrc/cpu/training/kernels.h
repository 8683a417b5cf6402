// The training kernels of one instruction set. As in cpu/kernels.h, only plain data crosses here.
#pragma once

#include "core/adamw.h"
#include "cpu/kernels.h"

namespace gptkern::cpu {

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

// A value is dropped when its draw, of 24 bits, is below the threshold.
struct DropoutRate {
  std::uint32_t threshold = 0;
  float kept_scale = 1;
};

// One head of one sequence. The queries are its last positions.
struct HeadAttention {
  const float *q, *k, *v;
  Index stride;  // of all three, and of their gradients
  Index queries, keys, head_dim;
  float scale;
  bool causal = true;
  const bool* mask = nullptr;  // null, or the first query's flags
  Index mask_stride = 0;
  DropoutRate dropout = {};
  const std::uint32_t* dropout_keys = nullptr;  // one for each query
};

struct TrainingKernels {
  // Into the layouts that Kernels::multiply reads, for float32 or bfloat16. `chunks` is the depth.
  void (*pack_left)(const Operand&, const Squares&, DType, Index chunks, Word* words);
  void (*pack_right)(const Operand&, const Squares&, DType, Index chunks, Index plane_words,
                     Word* words);

  // Adds to all three gradients, except that it overwrites d_x unless told to `accumulate`.
  void (*layer_norm_backward)(const float* d_out, const float* x, Index count, const NormView&,
                              float* d_x, bool accumulate, float* d_scale, float* d_shift);
  void (*gelu_backward)(const float* d_out, const float* x, Index count, Activation, float* d_x);

  Index (*attention_scratch)(Index keys, Index head_dim);  // floats, for the next two
  void (*attend)(const HeadAttention&, float* out, Index out_stride, float* scratch);
  void (*attend_backward)(const HeadAttention&, const float* d_out, Index out_stride, float* d_q,
                          float* d_k, float* d_v, float* scratch);

  // In these three, `out` may be `x`. The first is its own backward kernel.
  void (*dropout)(const float* x, Index count, std::uint32_t key, DropoutRate, float* out);
  void (*scale)(const float* x, Index count, float factor, float* out);
  void (*add)(const float* x, Index count, float* out);

  float (*sum_of_squares)(const float* x, Index count);
  void (*adamw)(const AdamWStep&, const float* gradient, Index count, float* values,
                float* first_moment, float* second_moment);
};

}  // namespace gptkern::cpu
