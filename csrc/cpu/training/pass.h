// The calls of the forward and backward passes, for one batch on the CPU.
#pragma once

#include "cpu/training/cross_entropy.h"
#include "cpu/training/linear.h"
#include "cpu/training/tape.h"

namespace gptkern::cpu {

// What one pass leaves to the next is only memory, so that a step allocates none.
struct PassMemory {
  PassMemory(const Shape& model_shape, DType product_type, Executor& own_executor)
      : shape(model_shape),
        dtype(product_type),
        executor(own_executor),
        tape(shape, executor),
        linear(executor, dtype),
        float32_linear(executor, DType::float32),
        cross_entropy(executor),
        sums(executor),
        no_shift(shape.emb_dim) {}

  Shape shape;
  DType dtype;
  Executor& executor;
  CpuTape tape;
  LinearGradients linear, float32_linear;
  CrossEntropy cross_entropy;
  TokenSums sums;
  std::vector<float> no_shift;
  Scratch<float> normed, d_normed, spare;  // each as wide as the residual stream
};

std::unique_ptr<TrainingPass> make_pass(PassMemory& memory, const Batch& batch,
                                        const PassOptions& options);

}  // namespace gptkern::cpu
