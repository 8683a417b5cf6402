// A layer's matrix with its bias and its LoRA adapter, there and back.
#pragma once

#include "cpu/training/product.h"
#include "cpu/training/sums.h"

namespace gptkern::cpu {

class LinearGradients {
 public:
  LinearGradients(Workers workers, DType dtype)
      : workers_(workers), dtype_(dtype), product_(workers), sums_(workers) {}

  // out = x @ matrix + bias, or with `add` out += that.
  void forward(ConstRows x, const TrainableLinear& linear, Rows out, bool add);

  // The gradients of those parameters that train, and d_x unless it is null. `x` is read only if
  // the matrix trains.
  void backward(ConstRows x, const TrainableLinear& linear, ConstRows d_out, const Rows* d_x,
                bool accumulate);

 private:
  Operand matrix_of(const TrainableLinear& linear);
  Operand scaled(const Parameter& parameter, float factor);

  Workers workers_;
  DType dtype_;
  ArrayProduct product_;
  TokenSums sums_;
  Scratch<float> merged_, scaled_, narrow_;
};

}  // namespace gptkern::cpu
