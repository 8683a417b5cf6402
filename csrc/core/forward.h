// GPT-2: the one forward pass that every use of it goes through.
#pragma once

#include "core/hooks.h"
#include "core/workspace.h"

namespace gptkern {

// One batch on one device, and the calls that the forward pass is made of. In inference (model.cpp)
// each is one fused call of the device. Training (training/pass.h) makes each of a few primitives,
// and keeps what the way back will need.
class Pass {
 public:
  Pass(Device& on, const Batch& of) : device(on), batch(of) {}
  virtual ~Pass() = default;

  // Room for an activation.
  virtual Matrix at(Slot slot, Index layer, Index rows) = 0;
  // Whether a way back will need this layer's activations.
  virtual bool keeps(Index /*layer*/) const { return false; }
  // The pass is about to add to `x`. Training copies it to the slot first.
  virtual void keep(Slot, Index /*layer*/, const Matrix& /*x*/) {}

  // out = each token's vector + its position's
  virtual void embed(const Embedding& embedding, const Matrix& out) = 0;
  // out = activation(norm(in) @ weight + bias)
  virtual void norm_linear(const Matrix& in, const Linear& linear, Activation activation,
                           const Matrix& out) = 0;
  // Causal, within each segment. `out` has a row for each of the batch's rows, or only for its
  // outputs.
  virtual void attention(Index layer, const Matrix& qkv, const Pattern& pattern,
                         const Matrix& out) = 0;
  // out += in @ weight + bias
  virtual void linear_add(const Matrix& in, const Linear& linear, const Matrix& out) = 0;
  // Applies the head's norm and shows the result to the hooks, or leaves the norm to the head.
  virtual HeadInput final_norm(const Matrix& in, const Head& head, const PassHooks& hook) = 0;

  Device& device;
  const Batch& batch;
};

// `hooks` may be null. A hooked batch must not share beginnings. A pass that starts above layer 0
// finds that layer's input in Slot::residual.
HeadInput forward(Pass& pass, const Weights& weights, const Hooks* hooks, Index first_layer = 0);

// Stops before that layer, and returns its input.
Matrix forward_up_to(Pass& pass, const Weights& weights, Index layer);

}  // namespace gptkern
