// The sizes and options that define a GPT-2.
#pragma once

#include <span>
#include <vector>

#include "core/types.h"
#include "core/workspace.h"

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
  Index width(Workspace::Kind kind) const {
    if (kind == Workspace::Kind::hidden) return hidden_dim;
    return kind == Workspace::Kind::qkv ? 3 * emb_dim : emb_dim;
  }
  // Throws unless a backend can be made for it.
  void check() const;
  void check_ids(std::span<const Token> ids) const;
};

}  // namespace gptkern
