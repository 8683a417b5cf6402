// What each kernel takes, and the functions that launch them. Pointers are the device's.
#pragma once

#include <span>

#include "core/penalties.h"
#include "core/sampling.h"
#include "cuda/batch.h"
#include "cuda/kernels/launch_shapes.h"
#include "cuda/matrix.h"

namespace gptkern::cuda {

// Vectors are padded as by upload_vector().
struct Norm {
  const float* scale = nullptr;
  const float* shift = nullptr;
  float eps = 0;
};

struct LayerNorm {
  Matrix in;  // float32
  Norm norm;  // without a scale, `in` is normalised already, and is only rounded
  Matrix out;
  Matrix residual = {};           // if set, first added to `in`, in place
  const float* centre = nullptr;  // if set, `shifts` gets its product with each unrounded row
  float* shifts = nullptr;
};
void layer_norm(Stream& stream, const LayerNorm& problem);

// out = activation(in @ weight.T + bias + row_shifts), or with `accumulate`, out += that.
struct Product {
  Matrix in;      // of the weight's dtype
  Matrix weight;  // (out, in)
  const float* bias;
  Matrix out;  // float32, or of the weight's dtype
  Activation activation = Activation::none;
  bool accumulate = false;  // only in float32
  const float* row_shifts = nullptr;
};
// `scratch` holds the parts of a product that is split along k.
void matmul(Stream& stream, const Product& product, Array& scratch);

// With a norm, which can_fuse_norm() must allow, `in` is float32 and is normalised on the way.
void few_rows_matmul(Stream& stream, const Product& product, const Norm& norm = {});
bool can_fuse_norm(const Matrix& in, DType dtype);

// Both work in place.
void gelu(Stream& stream, float* values, Index count, Activation form);
void softmax(Stream& stream, float* values, Index rows, Index columns);

struct Tables {
  Matrix tokens;
  const float* centre = nullptr;  // if set, it was subtracted from `tokens`
  Matrix positions;               // float32
};
void embed(Stream& stream, const Tables& tables, const DeviceRow* rows, const Matrix& out);
// Row i of `out` is row indices[i] of `in`.
void gather_rows(Stream& stream, const Matrix& in, const int* indices, const Matrix& out);

// Pages are a whole number of 16 bytes.
void copy_page(Stream& stream, const void* from, void* to, Index bytes);

struct Attention {
  struct Strides {
    Index row, head;
  };

  DType dtype;
  const void* q;
  const void* k;  // of the batch's own rows, as is v
  const void* v;
  void* out;
  Strides query_strides, key_strides, out_strides;
  int heads, head_dim;
  float scale;
  const DeviceSequence* sequences;
  const QueryTile* tiles;
  void* const* pages = nullptr;
  Index layer_offset = 0;  // within a page

  // As in AttentionProblem; only in float32.
  bool causal = true;
  const bool* mask = nullptr;
  const Index* mask_index = nullptr;
  Index mask_rows = 0;
};
void attention(Stream& stream, const Attention& problem, Index tiles);
// Copies the rows' keys and values into their pages. attention() does not need them there.
void extend_caches(Stream& stream, const Attention& problem, std::span<const DeviceRow> rows);
// These two need kFastHeadDim. The first is attention() in bfloat16. The second takes one query
// for each sequence, and extends the caches itself.
void tensor_attention(Stream& stream, const Attention& problem, Index tiles);
void decode_attention(Stream& stream, const Attention& problem, Index sequences);

// Scores targets under the logits in @ weight.T + bias, which are never stored.
class Scorer {
 public:
  // `targets`, `marked` and `out` are the host's, as in Backend::score.
  void score(Stream& stream, const Matrix& in, const Matrix& weight, const float* bias,
             const Token* targets, const bool* marked, TokenScore* out);

 private:
  Array targets_, marked_, target_rows_, target_logits_, partials_, scores_;
};

struct RowAdjustment {
  int row;
  Adjustment adjustment;
};
// No two may be for the same logit.
void adjust(Stream& stream, const Matrix& logits, const RowAdjustment* adjustments, Index count);

// Chooses each sequence's token, and moves the sequence on by one step, ready to be run again.
struct Picking {
  Matrix logits;
  Sampling sampling;
  DeviceSequence* sequences;
  DeviceRow* rows;
  Token* picked;  // (steps, sequences)
};
void pick(Stream& stream, const Picking& problem);

}  // namespace gptkern::cuda
