// A model's weights, in a device's own form. In inference they never change, so any number of
// models share them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/shape.h"

namespace gptkern {

class Device;

template <class T>
using Shared = std::shared_ptr<const T>;

// A matrix with its bias and, if it has one, the LayerNorm in front of it. Devices and training
// subclass it, and Embedding.
struct Linear {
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
  bool tied = false;  // the head's matrix is the token table
};

// A Linear in host memory, valid only during the call that loads it.
struct LinearView {
  MatrixView weight;            // (in, out)
  const float* bias = nullptr;  // null is zero
  NormView norm;                // scale is null when there is no norm; otherwise shift is set too
};

// A tensor of a checkpoint, lent for as long as `owner` lives. A vector has one row.
struct Tensor {
  MatrixView view;
  std::shared_ptr<void> owner;  // null when the checkpoint has no such tensor
};

// Gives a tensor by its Hugging Face name.
using Fetch = std::function<Tensor(const std::string&)>;

// Hands the device one matrix at a time, so that no second copy of the checkpoint is held.
// With a `base`, a matrix that `fetch` lacks is shared with that, along with its bias and its norm.
Shared<Weights> load_weights(Device& device, const Shape& shape, DType dtype, const Fetch& fetch,
                             const Weights* base = nullptr);

// Writes a float32 model's matrix to `out`, which has the shape that a checkpoint gives it.
void read_matrix(Device& device, const Weights& weights, const std::string& name, Index rows,
                 Index columns, float* out);

}  // namespace gptkern
