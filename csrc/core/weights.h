// A model's weights, in a backend's own form. They never change, so any number of models share
// them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/shape.h"

namespace gptkern {

class Backend;

template <class T>
using Shared = std::shared_ptr<const T>;

// A matrix with its bias and, if it has one, the LayerNorm in front of it. Backends subclass it,
// and the next two.
struct Linear {
  enum class Part { weight, bias, norm_scale, norm_shift };
  virtual ~Linear() = default;
};

// The final norm and the output matrix.
using Head = Linear;

// The token and position tables.
struct Embedding {
  enum class Part { tokens, positions };
  virtual ~Embedding() = default;
};

struct Layer {
  Shared<Linear> qkv, attention_out, expand, contract;
};

struct Weights {
  Shape shape;
  Index n_outputs = 0;  // the head's columns
  Shared<Head> head;
  Shared<Embedding> embedding;
  std::vector<Layer> layers;
};

// A tensor of a checkpoint, lent for as long as `owner` lives. A vector has one row.
struct Tensor {
  MatrixView view;
  std::shared_ptr<void> owner;  // null when the checkpoint has no such tensor
};

// Gives a tensor by its Hugging Face name.
using Fetch = std::function<Tensor(const std::string&)>;

// Hands the backend one matrix at a time, so that no second copy of the checkpoint is held.
Shared<Weights> load_weights(Backend& backend, const Shape& shape, const Fetch& fetch);

// A float32 model's tensor, by its Hugging Face name. A layer's matrix comes back as (out, in).
std::vector<float> read_tensor(Backend& backend, const Weights& weights, const std::string& name);

}  // namespace gptkern
