// One batch's way there and back: each call of the forward pass beside its twin, both made of the
// device's primitives.
#pragma once

#include <vector>

#include "core/forward.h"
#include "core/training/linear.h"
#include "core/training/tape.h"

namespace gptkern {

struct PassOptions {
  DType dtype = DType::float32;  // of the products
  double dropout = 0;            // its draws depend on each segment's seed
  // Whether to add to the parameters' gradients. A step's first batch sets them.
  bool accumulate = false;
};

// The batch's segments start at position 0, and have no pages. Each backward call also works out
// the gradients of those of its parameters that train.
class TrainingPass final : public Pass {
 public:
  TrainingPass(Device& on, const Batch& of, const Shape& shape, Tape& memory,
               LinearProducts& products, const PassOptions& chosen)
      : Pass(on, of), tape(memory), options(chosen), shape_(shape), products_(products) {}

  // With the same options and memory.
  TrainingPass for_batch(const Batch& other) const {
    return {device, other, shape_, tape, products_, options};
  }

  Matrix at(Slot slot, Index layer, Index rows) override { return tape.at(slot, layer, rows); }
  void keep(Slot slot, Index layer, const Matrix& x) override;

  void embed(const Embedding& embedding, const Matrix& out) override;
  // Uses up d_out.
  void embed_backward(const Matrix& d_out, const Embedding& embedding);

  void norm_linear(const Matrix& in, const Linear& linear, Activation activation,
                   const Matrix& out) override;
  // `d_out` is from before any activation. Adds to d_in, unless that is none.
  void norm_linear_backward(const Matrix& d_out, const Matrix& in, const Linear& linear,
                            const Matrix& d_in);

  void attention(Index layer, const Matrix& qkv, const Pattern& pattern,
                 const Matrix& out) override;
  void attention_backward(const Matrix& d_out, Index layer, const Matrix& qkv, const Matrix& d_qkv);

  void linear_add(const Matrix& in, const Linear& linear, const Matrix& out) override;
  // The residual stream's gradient, d_out, passes through as it is.
  void linear_add_backward(const Matrix& d_out, const Matrix& in, const Linear& linear,
                           const Matrix& d_in);

  HeadInput final_norm(const Matrix& in, const Head& head, const PassHooks& hook) override;
  // In place.
  void final_norm_backward(const Matrix& d, const Head& head);

  Destination gradient_of(const Parameter& p) const { return {p.gradient, options.accumulate}; }

  Tape& tape;
  const PassOptions options;

 private:
  Matrix norm(const Matrix& in, const TrainableLinear& linear);
  void norm_backward(const Matrix& d_out, const Matrix& in, const TrainableLinear& linear,
                     const Destination& d_in);
  DType type_of(const TrainableLinear& linear) const;
  NormWeights norm_of(const TrainableLinear& linear) const;
  AttentionProblem attention_problem(Index layer, const Matrix& qkv, Index queries);
  bool drops() const { return options.dropout > 0; }
  Dropout dropout_at(Index place, Index rows);

  const Shape& shape_;
  LinearProducts& products_;
  Matrix final_norm_input_;
  // What the latest AttentionProblem and Dropout point to.
  std::vector<AttentionRows> sequences_;
  std::vector<std::uint64_t> dropout_keys_;
};

}  // namespace gptkern
