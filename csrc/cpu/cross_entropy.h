// The head with its cross-entropy, there and back, for a block of rows at a time.
//
// A block's logits become their gradient, softmax less one at the target, where they lie. So no
// product is taken twice, and memory does not grow with the rows.
#pragma once

#include "cpu/product.h"
#include "cpu/sums.h"

namespace gptkern::cpu {

class CrossEntropy {
 public:
  CrossEntropy(Executor& executor, Product& product, TokenSums& sums)
      : executor_(executor), product_(product), sums_(sums) {}

  void run(CrossEntropyProblem problem);

  // At most, with its products.
  static Index bytes(Index outputs, Index channels);

 private:
  // The logits are held in slabs of columns, each of which fits in a cache.
  struct Slab {
    Index first, columns;
    Matrix values;
    Operand weight;
  };
  struct Exponentials {
    float peak, sum;
    float factor;  // what turns them into their gradient
  };

  const float* centre_of(const Matrix& weight);
  Slab slab_at(const CrossEntropyProblem& block, Index index) const;
  void forward(const CrossEntropyProblem& block);
  void backward(const CrossEntropyProblem& block);

  Executor& executor_;
  Product& product_;
  TokenSums& sums_;
  Index slabs_ = 0;
  const float* centre_ = nullptr;  // what is subtracted from the weight's rows, if anything
  Scratch<float> logits_, mean_row_, target_logits_;
  Scratch<Exponentials> exponentials_;  // [row][slab]
};

}  // namespace gptkern::cpu
