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
  PaddedMatrix in;  // float32
  Norm norm;        // without a scale, `in` is normalised already, and is only rounded
  PaddedMatrix out;
  PaddedMatrix residual = {};  // if set, `total` gets in + residual, and that is normalised
  PaddedMatrix total = {};
  const float* centre = nullptr;  // if set, `shifts` gets its product with each unrounded row
  float* shifts = nullptr;
};
void layer_norm(Stream& stream, const LayerNorm& problem);

// out = activation(in @ weight.T + bias + row_shifts), or with `accumulate`, out += that.
struct Product {
  PaddedMatrix in;      // of the weight's dtype
  PaddedMatrix weight;  // (out, in)
  const float* bias;
  PaddedMatrix out;  // float32, or of the weight's dtype
  Activation activation = Activation::none;
  bool accumulate = false;  // only in float32
  const float* row_shifts = nullptr;
};
// `scratch` holds the parts of a product that is split along k.
void matmul(Stream& stream, const Product& product, Array& scratch);

// With a norm, which can_fuse_norm() must allow, `in` is float32 and is normalised on the way.
void few_rows_matmul(Stream& stream, const Product& product, const Norm& norm = {});
bool can_fuse_norm(const PaddedMatrix& in, DType dtype);

// Both take contiguous values, and may work in place.
void gelu(Stream& stream, const float* x, Index count, Activation form, float* out);
void softmax(Stream& stream, const float* x, Index rows, Index columns, float* out);

struct Tables {
  PaddedMatrix tokens;
  const float* centre = nullptr;  // if set, it was subtracted from `tokens`
  PaddedMatrix positions;         // float32
};
void embed(Stream& stream, const Tables& tables, const DeviceRow* rows, const PaddedMatrix& out);
// Row i of `out` is row indices[i] of `in`.
void gather_rows(Stream& stream, const PaddedMatrix& in, const int* indices,
                 const PaddedMatrix& out);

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
  const Index* mask_index = nullptr;  // for each sequence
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
  // `targets`, `marked` and `out` are the host's, as in Device::score.
  void score(Stream& stream, const PaddedMatrix& in, const PaddedMatrix& weight, const float* bias,
             const Token* targets, const bool* marked, TokenScore* out);

 private:
  Array targets_, marked_, target_rows_, target_logits_, partials_, scores_;
};

struct RowAdjustment {
  int row;
  Adjustment adjustment;
};
// No two may be for the same logit.
void adjust(Stream& stream, const PaddedMatrix& logits, const RowAdjustment* adjustments,
            Index count);

// Chooses each sequence's token, and moves the sequence on by one step, ready to be run again.
struct Picking {
  PaddedMatrix logits;
  Sampling sampling;
  DeviceSequence* sequences;
  DeviceRow* rows;
  Token* picked;  // (steps, sequences)
};
void pick(Stream& stream, const Picking& problem);

}  // namespace gptkern::cuda
