// What Hugging Face's checkpoints call a model's tensors.
#pragma once

#include <array>
#include <string>

#include "core/weights.h"

namespace gptkern {

constexpr const char* kTokenTable = "wte.weight";
constexpr const char* kPositionTable = "wpe.weight";

// The tensors of one Linear. Those of the norm are empty if it has none.
struct LinearNames {
  explicit LinearNames(const std::string& linear, const std::string& norm = "")
      : weight(linear + ".weight"),
        bias(linear + ".bias"),
        lora_a(linear + ".lora_A"),
        lora_b(linear + ".lora_B"),
        norm_scale(norm.empty() ? "" : norm + ".weight"),
        norm_shift(norm.empty() ? "" : norm + ".bias") {}

  std::string weight, bias, lora_a, lora_b, norm_scale, norm_shift;
};

// A checkpoint without this weight ties the head to the token table.
inline LinearNames head_names() { return LinearNames("lm_head", "ln_f"); }

// One of a layer's four matrices.
struct LayerMatrix {
  Shared<Linear> Layer::* member;
  LinearNames names;
  Index in, out;
};

inline std::array<LayerMatrix, 4> matrices_of_layer(const Shape& shape, Index layer) {
  const std::string h = "h." + std::to_string(layer) + ".";
  const Index width = shape.emb_dim, hidden = shape.hidden_dim;
  return {{{&Layer::qkv, LinearNames(h + "attn.c_attn", h + "ln_1"), width, 3 * width},
           {&Layer::attention_out, LinearNames(h + "attn.c_proj"), width, width},
           {&Layer::expand, LinearNames(h + "mlp.c_fc", h + "ln_2"), width, hidden},
           {&Layer::contract, LinearNames(h + "mlp.c_proj"), hidden, width}}};
}

}  // namespace gptkern
