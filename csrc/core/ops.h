// The kernels one at a time, on contiguous float32 arrays in host memory: what gptkern.ops calls.
//
// Outputs do not overlap inputs. Any size may be 0.
#pragma once

#include <memory>
#include <stdexcept>

#include "core/types.h"

namespace gptkern {

// A right-hand matrix, packed once. It outlives the Ops that made it, and serves any thread.
struct Packed {
  virtual ~Packed() = default;
};

struct AttentionProblem {
  const float* q;  // (heads, queries, head_dim); query i stands at position keys - queries + i
  const float* k;  // (heads, keys, head_dim)
  const float* v;  // (heads, keys, head_dim)
  Index heads, queries, keys, head_dim;
  float scale;
  bool causal;
  const bool* mask;         // null, or (masks, mask_rows, keys): true to attend
  const Index* mask_index;  // which mask each head uses
  Index masks;
  Index mask_rows;  // queries, or 1 for the same row throughout
};

class TrainingOps;

class Ops {
 public:
  virtual ~Ops() = default;

  virtual std::unique_ptr<Packed> pack(const MatrixView& b, DType dtype) = 0;
  // `bias` may be null.
  virtual void matmul(const float* a, Index rows, const Packed& b, const float* bias,
                      Activation activation, float* out) = 0;
  virtual void linear_cross_entropy(const float* x, Index rows, const Packed& b,
                                    const Token* targets, float* out) = 0;
  // With a `residual`, writes x + residual to `total` and its norm to `out`.
  virtual void layer_norm(const float* x, const float* residual, Index rows, Index columns,
                          const NormView& norm, float* out, float* total) = 0;
  virtual void gelu(const float* x, Index count, Activation form, float* out) = 0;
  // A row of nothing but -inf gives zeros.
  virtual void softmax(const float* x, Index rows, Index columns, float* out) = 0;
  // A query with nothing to attend gives zeros. Masked keys and values may hold anything.
  virtual void attention(const AttentionProblem& problem, float* out) = 0;

  virtual TrainingOps& training() { throw std::invalid_argument("this device cannot train"); }
};

}  // namespace gptkern
