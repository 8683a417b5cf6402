// The sizes and options that define a GPT-2.
#pragma once

#include <span>
#include <vector>

#include "core/types.h"

namespace gptkern {

struct Shape {
  Index vocab_size = 0;
  Index context_length = 0;
  Index emb_dim = 0;
  Index n_heads = 0;
  Index hidden_dim = 0;
  float eps = 0;
  Activation activation = Activation::gelu_tanh;
  std::vector<float> attention_scales;  // one for each layer

  Index n_layers() const { return static_cast<Index>(attention_scales.size()); }
  Index head_dim() const { return emb_dim / n_heads; }

  // Each throws unless there can be such a model, it has those ids, or it can run those rows.
  void check() const;
  void check_ids(std::span<const Token> ids) const;
  void check_rows(std::span<const std::span<const Token>> rows) const;
};

}  // namespace gptkern
