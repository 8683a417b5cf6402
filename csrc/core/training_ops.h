// The training kernels one at a time, on contiguous float32 arrays in host memory.
//
// Outputs do not overlap inputs, and are overwritten. Any size may be 0.
#pragma once

#include <cstdint>

#include "core/ops.h"
#include "core/training_device.h"

namespace gptkern {

// a (rows, depth) times b, which has `columns` columns.
struct ProductProblem {
  const float *a, *b;
  Index rows, depth, columns;
  DType dtype;
};

class TrainingOps {
 public:
  virtual ~TrainingOps() = default;

  // b is (depth, columns).
  virtual void matmul_backward(const ProductProblem& problem, const float* d_out, float* d_a,
                               float* d_b, float* d_bias) = 0;
  // b is stored transposed, as (columns, depth), as a head is.
  virtual void linear_cross_entropy_backward(const ProductProblem& problem, const Token* targets,
                                             const float* d_losses, float* losses, float* d_a,
                                             float* d_b) = 0;
  virtual void layer_norm_backward(const float* d_out, const float* x, Index rows, Index columns,
                                   const NormView& norm, float* d_x, float* d_scale,
                                   float* d_shift) = 0;
  virtual void gelu_backward(const float* d_out, const float* x, Index count, Activation form,
                             float* d_x) = 0;
  // Masked keys and values must be finite.
  virtual void attention_backward(const AttentionProblem& problem, const float* d_out, float* d_q,
                                  float* d_k, float* d_v) = 0;
  virtual void embedding_backward(const float* d_out, std::span<const Token> ids, Index vocab_size,
                                  Index columns, float* d_table) = 0;
  virtual void dropout(const float* x, Index rows, Index columns, double rate, std::uint64_t seed,
                       float* out) = 0;
  virtual double sum_of_squares(const float* x, Index count) = 0;
  // In place.
  virtual void adamw(const Parameter& parameter, const AdamWStep& step) = 0;
};

}  // namespace gptkern
