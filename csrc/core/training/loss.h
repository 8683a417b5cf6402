// What the head makes of the forward pass's outputs in training.
//
// A loss takes those outputs. To learn, it also writes its gradient by them, with which backward()
// begins, and the gradients of the head's matrix and bias. Nothing else knows which loss it was.
#pragma once

#include <span>
#include <vector>

#include "core/training/pass.h"

namespace gptkern {

constexpr Token kNoTarget = -100;

// Returns each output's cross-entropy, or 0 where it has no target. Unless `d_outputs` is none, it
// also differentiates their sum, each times its weight.
std::vector<float> cross_entropy_loss(TrainingPass& pass, const Matrix& outputs, const Head& head,
                                      std::span<const Token> targets,
                                      std::span<const float> weights, const Matrix& d_outputs);

// A loss that the caller works out, a batch at a time, in host memory.
class LossFunction {
 public:
  struct Result {
    double loss;
    const float* d_logits;  // valid until room() is next called. May be null if nothing learns
  };

  // For the next batch's logits.
  virtual float* room(Index rows, Index columns) = 0;
  virtual Result evaluate() = 0;

 protected:
  ~LossFunction() = default;
};

double function_loss(TrainingPass& pass, const Matrix& outputs, const Head& head,
                     LossFunction& function, const Matrix& d_outputs);

// Into host memory, with the product in float32.
void head_logits(Device& device, const Matrix& outputs, const Head& head, float* out);

}  // namespace gptkern
