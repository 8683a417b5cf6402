// What the head makes of the forward pass's outputs in training.
//
// A loss takes those outputs. To learn, it also writes its gradient by them, with which backward()
// begins, and the gradients of the head's matrix and bias. Nothing else knows which loss it was.
#pragma once

#include <span>

#include "core/training/pass.h"

namespace gptkern {

constexpr Token kNoTarget = -100;

// Returns the sum of the cross-entropies of the outputs that have a target. Unless `d_outputs` is
// none, it also differentiates `weight` times that sum.
double cross_entropy_loss(TrainingPass& pass, const Matrix& outputs, const Head& head,
                          std::span<const Token> targets, float weight, const Matrix& d_outputs);

// Into host memory. The product is in float32, since a shorter type would spend its bits on what
// all of a row's logits have in common.
void head_logits(Device& device, const Matrix& outputs, const Head& head, float* out);

}  // namespace gptkern
