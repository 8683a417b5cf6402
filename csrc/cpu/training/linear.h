// A layer's matrix with its bias and its LoRA adapter, there and back.
#pragma once

#include "cpu/training/product.h"
#include "cpu/training/sums.h"

namespace gptkern::cpu {

class LinearGradients {
 public:
  LinearGradients(Executor& executor, DType dtype)
      : executor_(executor), dtype_(dtype), product_(executor), sums_(executor) {}

  // out = x @ matrix + bias, or with `add` out += that.
  void forward(ConstRows x, const TrainableLinear& linear, Rows out, bool add);

  // The gradients of those parameters that train, and d_x unless it is null. `x` is read only if
  // the matrix trains.
  void backward(ConstRows x, const TrainableLinear& linear, ConstRows d_out, const Rows* d_x,
                bool accumulate);

 private:
  Operand narrowed(const Operand& matrix, const Operand& x, float scale, Scratch<float>& memory);
  void add_transposed(ConstRows x, const Parameter& to, bool accumulate) const;

  Executor& executor_;
  DType dtype_;
  ArrayProduct product_;
  TokenSums sums_;
  Scratch<float> middle_, d_middle_, d_b_;
};

}  // namespace gptkern::cpu
