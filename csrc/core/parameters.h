// A model's weights as training sees them: plain float32 arrays that change at every step.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/weights.h"

namespace gptkern {

// Contiguous arrays that belong to the caller. A vector has one row.
struct Parameter {
  float* values = nullptr;  // null when the model has no such parameter
  Index rows = 0, columns = 0;
  // All three are null when it is frozen.
  float* gradient = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  bool decays = false;

  Index size() const { return rows * columns; }
};

using NamedParameters = std::vector<std::pair<std::string, Parameter>>;

// The places where dropout applies, each with a number of its own for its random draws.
constexpr Index kEmbeddingSite = 0;
constexpr Index attention_site(Index layer) { return 1 + 3 * layer; }
constexpr Index attention_out_site(Index layer) { return 2 + 3 * layer; }
constexpr Index contract_site(Index layer) { return 3 + 3 * layer; }

struct TrainableLinear : Linear {
  Parameter weight;  // (in, out) in a layer, and (out, in) in the head
  Parameter bias, norm_scale, norm_shift;
  // With LoRA, the matrix is weight + lora_scale * transpose(lora_b @ lora_a).
  Parameter lora_a, lora_b;
  float lora_scale = 0;
  Index dropout_site = 0;  // of those that add to the residual stream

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
