// The memory of a training pass, on the CPU.
#pragma once

#include <deque>

#include "core/training_device.h"
#include "cpu/workspace.h"

namespace gptkern::cpu {

class CpuTape : public Tape {
 public:
  CpuTape(const Shape& shape, Executor& executor)
      : shape_(shape), executor_(executor), shared_(shape), gradients_(shape) {}

  void keep_from(Index layer) { first_kept_ = layer; }

  // For each token and kept layer, and for each token besides.
  static Index layer_floats(const Shape& s) { return 6 * s.emb_dim + s.hidden_dim + 5 * 48; }
  static Index other_floats(const Shape& s) { return 8 * s.emb_dim + 2 * s.hidden_dim + 8 * 48; }

  const Layout& lay_out(const Batch& batch) override { return shared_.lay_out(batch); }

  Activations at(Kind kind, Index layer, Index rows) override {
    if (kind == Kind::qkv || kind == Kind::attended) return of(layer).own.at(kind, 0, rows);
    Activations x = shared_.at(kind, 0, rows);
    if (kind == Kind::hidden && layer >= first_kept_) {
      x.before_activation = of(layer).own.at(kind, 0, rows).data;
    }
    return x;
  }

  void keep(Stream stream, Index layer, const Activations& x) override {
    if (layer < first_kept_) return;
    const Rows from = rows_of(x), to = rows_of(kept(stream, layer, x.rows));
    executor_.for_rows(x.rows, x.columns,
                       [&](Index row) { std::copy_n(from[row], x.columns, to[row]); });
  }

  Activations kept(Stream stream, Index layer, Index rows) override {
    const Rows x = reserve_rows(of(layer).streams[static_cast<int>(stream)], rows, shape_.emb_dim);
    return {x.data, rows, shape_.emb_dim, x.stride};
  }

  Activations gradient(Kind kind, Index rows) override { return gradients_.at(kind, 0, rows); }

 private:
  struct Kept {
    CpuWorkspace own;
    std::array<Scratch<float>, 2> streams;
  };

  // Layers that are not kept borrow the memory of the first that is, which comes after them.
  Kept& of(Index layer) {
    const Index index = std::max<Index>(layer - first_kept_, 0);
    while (std::ssize(layers_) <= index) layers_.push_back({CpuWorkspace(shape_), {}});
    return layers_[index];
  }

  Shape shape_;
  Executor& executor_;
  Index first_kept_ = 0;
  CpuWorkspace shared_, gradients_;
  std::deque<Kept> layers_;
};

}  // namespace gptkern::cpu
