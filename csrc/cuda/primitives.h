// The first half of the GPU as a Device: its memory, and the primitives, as kernels on one stream.
// device.cpp extends it with inference's calls.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "core/device.h"
#include "core/errors.h"
#include "cuda/kernels/kernels.h"

namespace gptkern::cuda {

class CudaPrimitives : public Device {
 public:
  Matrix reserve(Buffer& buffer, Index rows, Index columns, DType dtype) override {
    const PaddedMatrix x = reserve_matrix(stream_, buffer.as<Array>(), rows, columns, dtype);
    return {x.data, x.rows, x.columns, x.stride, x.dtype};
  }

  Matrix mirror(const Matrix& host, Buffer& buffer, Padding padding) override {
    if (padding != Padding::none) return reserve(buffer, host.rows, host.columns, DType::float32);
    return {buffer.as<Array>().reserve<float>(stream_, host.size()), host.rows, host.columns,
            host.columns};
  }

  void write(const float* values, const Matrix& x) override {
    if (is_contiguous(x)) return stream_.upload(x.data, values, x.size() * Index{sizeof(float)});
    upload_into(stream_, padded(x), contiguous(values, x.rows, x.columns));
  }

  void read(const Matrix& x, float* out) override {
    if (is_contiguous(x)) return stream_.download(out, x.data, x.size() * Index{sizeof(float)});
    download_matrix(stream_, padded(x), out);
  }

  void flush_subnormals(bool) override {}  // they cost a GPU no time

  void layer_norm(const Matrix& x, const Matrix& residual, const NormWeights& norm,
                  const Matrix& out, const Matrix& total) override {
    if (!norm.shift) cannot_train();
    cuda::layer_norm(stream_, {.in = padded(x),
                               .norm = {floats(norm.scale), floats(norm.shift), norm.eps},
                               .out = padded(out),
                               .residual = padded(residual),
                               .total = padded(total)});
  }

  // It takes any padding along: it is zeros, and GELU leaves it so.
  void gelu(const Matrix& x, Activation form, const Matrix& out) override {
    cuda::gelu(stream_, floats(x), x.rows * x.stride, form, floats(out));
  }

  void softmax(const Matrix& x, const Matrix& out) override {
    require(is_contiguous(x) && is_contiguous(out), "on the GPU, softmax takes no padding");
    cuda::softmax(stream_, floats(x), x.rows, x.columns, floats(out));
  }

  void attention(const AttentionProblem& p, const Matrix& out) override {
    if (p.dropout.rate > 0) cannot_train();
    require(std::max({p.q.rows, p.k.rows, p.q.columns}) <= 1 << 30,
            "on the GPU, attention's sizes are at most 2**30");
    std::vector<DeviceSequence> sequences;
    std::vector<QueryTile> tiles;
    std::vector<Index> mask_index;
    for (const AttentionRows& rows : p.sequences) {
      add_tiles(tiles, {int(sequences.size()), int(rows.keys - rows.queries), int(rows.queries),
                        int(rows.first_query), int(rows.first_output)});
      sequences.push_back({.first_row = int(rows.first_key), .rows = int(rows.keys)});
      mask_index.push_back(rows.mask);
    }
    const Index head_dim = p.head_dim();
    Attention problem{.dtype = DType::float32,
                      .q = p.q.data,
                      .k = p.k.data,
                      .v = p.v.data,
                      .out = out.data,
                      .query_strides = {p.q.stride, head_dim},
                      .key_strides = {p.k.stride, head_dim},
                      .out_strides = {out.stride, head_dim},
                      .heads = static_cast<int>(p.heads),
                      .head_dim = static_cast<int>(head_dim),
                      .scale = p.scale,
                      .sequences = upload(sequences_, sequences),
                      .tiles = upload(tiles_, tiles),
                      .causal = p.causal};
    if (!p.masks.empty()) {
      problem.mask = upload(masks_, p.masks);
      problem.mask_index = upload(mask_index_, mask_index);
      problem.mask_rows = p.mask_rows;
    }
    cuda::attention(stream_, problem, std::ssize(tiles));
  }

  void gather(const Matrix& table, std::span<const int> rows, const Destination& out) override {
    if (out.accumulate) cannot_train();
    gather_rows(stream_, padded(table), upload(gathered_rows_, rows), padded(out.matrix));
  }

  // Only training needs the rest.
  void clear(const Matrix&) override { cannot_train(); }
  void scale(const Matrix&, float) override { cannot_train(); }
  void copy(const MaybeTransposed&, const Destination&) override { cannot_train(); }
  void matmul(const MatmulProblem&, const Destination&) override { cannot_train(); }
  void sum_rows(const Matrix&, const Destination&) override { cannot_train(); }
  void layer_norm_backward(const Matrix&, const Matrix&, const NormWeights&, const Destination&,
                           const Destination&, const Destination&) override {
    cannot_train();
  }
  void gelu_backward(const Matrix&, const Matrix&, Activation, const Matrix&) override {
    cannot_train();
  }
  void attention_backward(const AttentionProblem&, const Matrix&, const Matrix&, const Matrix&,
                          const Matrix&) override {
    cannot_train();
  }
  void dropout(const Matrix&, const Dropout&, const Destination&) override { cannot_train(); }
  void gather_backward(const Matrix&, std::span<const int>, const Destination&) override {
    cannot_train();
  }
  void cross_entropy(const CrossEntropyProblem&) override { cannot_train(); }
  double sum_of_squares(std::span<const Matrix>) override { cannot_train(); }
  void adamw(std::span<const Parameter>, const AdamWStep&) override { cannot_train(); }

 protected:
  static float* floats(const Matrix& x) { return static_cast<float*>(x.data); }

  Stream stream_;

 private:
  [[noreturn]] static void cannot_train() {
    throw std::invalid_argument("the kernels of training run only on the CPU; use device='cpu'");
  }

  static bool is_contiguous(const Matrix& x) {
    return x.dtype == DType::float32 && x.stride == x.columns;
  }

  template <class Values>
  const typename Values::value_type* upload(Array& array, const Values& values) {
    return array.assign(stream_, values.data(), std::ssize(values));
  }

  Array sequences_, tiles_, masks_, mask_index_, gathered_rows_;
};

}  // namespace gptkern::cuda
