// A model's weights as training sees them: plain float32 matrices that change at every step.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/problems.h"
#include "core/weights.h"

namespace gptkern {

using NamedParameters = std::vector<std::pair<std::string, Parameter>>;

struct TrainableLinear : Linear {
  Parameter weight;  // (in, out) in a layer, and (out, in) in the head
  Parameter bias, norm_scale, norm_shift;
  // With LoRA, the matrix is weight + lora_scale * transpose(lora_b @ lora_a).
  Parameter lora_a, lora_b;
  float lora_scale = 0;
  // Where it stands, unless it is the head.
  Index layer = 0;
  Shared<Linear> Layer::* member = nullptr;

  bool norm_trains() const { return norm_scale.gradient || norm_shift.gradient; }
  bool matrix_trains() const { return weight.gradient || lora_a.gradient || lora_b.gradient; }
  bool trains() const { return matrix_trains() || bias.gradient || norm_trains(); }
};

struct TrainableEmbedding : Embedding {
  Parameter tokens, positions;
  bool tied = false;  // the head's weight is `tokens`

  bool trains() const { return tokens.gradient || positions.gradient; }
};

inline const TrainableLinear& trainable(const Linear& linear) {
  return static_cast<const TrainableLinear&>(linear);
}
inline const TrainableEmbedding& trainable(const Embedding& embedding) {
  return static_cast<const TrainableEmbedding&>(embedding);
}

// Gives each parameter its place, by its Hugging Face name. Throws unless they make a whole model.
Weights arrange(const Shape& shape, const NamedParameters& parameters, float lora_scale);

// The lowest layer that the gradient must reach; the number of layers if only the head trains.
Index first_trained_layer(const Weights& weights);

}  // namespace gptkern
