// What checkpoints call a layer's tensors.
#pragma once

#include <string>

#include "core/weights.h"

namespace gptkern {

// The names of a layer's four matrices in a checkpoint, and of the norms in front of them.
struct LinearName {
  Shared<Linear> Layer::* member;
  const char* linear;
  const char* norm;
};
constexpr LinearName kQkv{&Layer::qkv, "attn.c_attn", "ln_1"};
constexpr LinearName kAttentionOut{&Layer::attention_out, "attn.c_proj", nullptr};
constexpr LinearName kExpand{&Layer::expand, "mlp.c_fc", "ln_2"};
constexpr LinearName kContract{&Layer::contract, "mlp.c_proj", nullptr};

inline std::string layer_prefix(Index layer) { return "h." + std::to_string(layer) + "."; }

}  // namespace gptkern
