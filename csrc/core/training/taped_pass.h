// A pass that can be gone back through: all that backward() needs of one.
#pragma once

#include <vector>

#include "core/forward.h"
#include "core/training/tape.h"

namespace gptkern {

// The batch's segments start at position 0, and have no pages. The calls that involve weights are
// left to training's (pass.h), which are plain and may learn, and a model's (core/gradients.cpp),
// which are packed.
class TapedPass : public Pass {
 public:
  TapedPass(Device& on, const Batch& of, const Shape& shape, Tape& memory)
      : Pass(on, of), tape(memory), shape_(shape) {}

  Matrix at(Slot slot, Index layer, Index rows) final { return tape.at(slot, layer, rows); }
  bool keeps(Index layer) const final { return layer >= tape.first_kept(); }
  void keep(Slot slot, Index layer, const Matrix& x) final;

  void attention(Index layer, const Matrix& qkv, const Pattern& pattern, const Matrix& out) final;
  void attention_backward(const Matrix& d_out, Index layer, const Matrix& qkv, const Matrix& d_qkv);

  // `d_out` is from before any activation. Adds to d_in, unless that is none.
  virtual void norm_linear_backward(const Matrix& d_out, const Matrix& in, const Linear& linear,
                                    const Matrix& d_in) = 0;
  // The residual stream's gradient, d_out, passes through as it is. `in` is read only if the matrix
  // trains.
  virtual void linear_add_backward(const Matrix& d_out, const Matrix& in, const Linear& linear,
                                   const Matrix& d_in) = 0;
  // In place.
  virtual void final_norm_backward(const Matrix& d, const Head& head) = 0;

  virtual bool drops() const { return false; }
  virtual bool trains_matrix(const Linear&) const { return false; }
  virtual bool trains_tables(const Embedding&) const { return false; }
  // Only if they train. Uses up d_out.
  virtual void embed_backward(const Matrix& /*d_out*/, const Embedding&) {}

  Tape& tape;

 protected:
  virtual Dropout attention_dropout(Index /*layer*/) { return {}; }

  const Shape& shape_;
  Matrix final_norm_input_;  // the residual stream, which nothing overwrites once it is whole

 private:
  AttentionProblem attention_problem(Index layer, const Matrix& qkv, Index queries);

  std::vector<AttentionRows> sequences_;  // of the latest AttentionProblem
};

}  // namespace gptkern
