// The head with its cross-entropy, there and back, for a block of rows at a time.
//
// A block's logits become their gradient, softmax less one at the target, where they lie. So no
// product is taken twice, and memory does not grow with the rows.
#pragma once

#include "cpu/training/product.h"
#include "cpu/training/sums.h"

namespace gptkern::cpu {

struct HeadProblem {
  ConstRows x;
  Operand weight;     // (outputs, channels)
  const float* bias;  // may be null
  DType dtype;
  const Token* targets;
  float* losses;

  // Null to go no further than the losses. Otherwise, each one's share in what is differentiated.
  const float* d_losses = nullptr;
  Rows d_x = {};
  Gradient d_weight = {}, d_bias = {};
};

class CrossEntropy {
 public:
  explicit CrossEntropy(Executor& executor)
      : executor_(executor), product_(executor), sums_(executor) {}

  void run(HeadProblem problem);

  // At most, with its products.
  static Index bytes(Index outputs, Index channels);

 private:
  // The logits are held in slabs of columns, each of which fits in a cache.
  struct Slab {
    Index first, columns;
    Rows values;
    Operand weight;
  };
  struct Exponentials {
    float peak, sum;
    float factor;  // what turns them into their gradient
  };

  const float* centre_of(const Operand& weight);
  Slab slab_at(const HeadProblem& block, Index index) const;
  void forward(const HeadProblem& block);
  void backward(const HeadProblem& block);

  Executor& executor_;
  ArrayProduct product_;
  TokenSums sums_;
  Index slabs_ = 0;
  Scratch<float> logits_, centre_, target_logits_;
  Scratch<Exponentials> exponentials_;  // [row][slab]
};

}  // namespace gptkern::cpu
