// The calls that the forward pass in model.cpp is made of. Inference and training both supply them.
#pragma once

#include "core/weights.h"
#include "core/workspace.h"

namespace gptkern {

class ForwardCalls {
 public:
  virtual ~ForwardCalls() = default;

  virtual void embed(const Layout& layout, const Embedding& embedding, const Activations& out) = 0;
  // out = activation(norm(in) @ weight + bias)
  virtual void norm_linear(const Activations& in, const Linear& linear, Activation activation,
                           const Activations& out) = 0;
  // Causal attention within each segment, whose pages get its keys and values. `out` has a row for
  // each of the batch's rows, or only for its outputs.
  virtual void attention(const Layout& layout, Index layer, const Activations& qkv,
                         const Activations& out) = 0;
  // out += in @ weight + bias
  virtual void linear_add(const Activations& in, const Linear& linear, const Activations& out) = 0;
  // Copies the rows that are the batch's outputs.
  virtual void gather_outputs(const Layout& layout, const Activations& in,
                              const Activations& out) = 0;
};

}  // namespace gptkern
