// A layer's matrix with its bias and its LoRA adapter, there and back.
#pragma once

#include "core/device.h"
#include "core/training/parameters.h"

namespace gptkern {

// It keeps only memory from one call to the next.
class LinearProducts {
 public:
  explicit LinearProducts(Device& device) : device_(device) {}

  // x @ matrix + bias
  void forward(const Matrix& x, const TrainableLinear& linear, DType dtype, const Destination& out);

  // Writes d_x, unless that is none, and the gradients of the parameters that train, or with
  // `accumulate` adds to those. `x` is read only if the matrix trains.
  void backward(const Matrix& d_out, const Matrix& x, const TrainableLinear& linear, DType dtype,
                const Matrix& d_x, bool accumulate);

 private:
  Matrix narrowed(const MaybeTransposed& adapter, const Matrix& x, float scale, DType dtype,
                  Buffer& buffer);

  Device& device_;
  Buffer middle_, d_middle_, d_b_;
};

}  // namespace gptkern
