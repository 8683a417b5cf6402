#include "core/weights.h"

#include <algorithm>
#include <utility>

#include "core/device.h"
#include "core/errors.h"
#include "core/interrupt.h"
#include "core/tensor_names.h"

namespace gptkern {
namespace {

Tensor checked(Tensor tensor, const std::string& name, Index rows, Index columns) {
  if (!tensor.owner || tensor.view.rows != rows || tensor.view.columns != columns) {
    throw std::invalid_argument(name + " is missing or misshapen");
  }
  return tensor;
}

// Empty when there is no such tensor.
std::vector<float> fetch_vector(const Fetch& fetch, const std::string& name, Index size) {
  Tensor tensor = fetch(name);
  if (!tensor.owner) return {};
  tensor = checked(std::move(tensor), name, 1, size);
  std::vector<float> values(size);
  tensor.view.copy_to(values.data());
  return values;
}

// Owns the vectors of a LinearView.
class LinearParts {
 public:
  LinearParts(const Fetch& fetch, const MatrixView& weight, const LinearNames& names, float eps)
      : bias_(fetch_vector(fetch, names.bias, weight.columns)) {
    view_.weight = weight;
    if (!bias_.empty()) view_.bias = bias_.data();
    if (names.norm_scale.empty()) return;
    scale_ = fetch_vector(fetch, names.norm_scale, weight.rows);
    if (scale_.empty()) throw std::invalid_argument(names.norm_scale + " is missing");
    shift_ = fetch_vector(fetch, names.norm_shift, weight.rows);
    shift_.resize(weight.rows);
    view_.norm = {scale_.data(), shift_.data(), eps};
  }

  const LinearView& view() const { return view_; }

 private:
  std::vector<float> bias_, scale_, shift_;
  LinearView view_;
};

// In these two, `weights` may have some already, which stay unless `fetch` has others.
void load_ends(Device& device, DType dtype, const Fetch& fetch, Weights& weights) {
  const Shape& shape = weights.shape;
  const Index width = shape.emb_dim;
  const LinearNames names = head_names();
  const auto load_head = [&](const MatrixView& rows) {
    weights.n_outputs = rows.rows;
    const LinearParts parts(fetch, rows.transposed(), names, shape.eps);
    weights.head = device.load_head(parts.view(), dtype);
  };
  if (const Tensor own = fetch(names.weight); own.owner) {
    load_head(checked(own, names.weight, std::max<Index>(own.view.rows, 1), width).view);
  }
  weights.tied |= !weights.head;
  const Tensor tokens = fetch(kTokenTable), positions = fetch(kPositionTable);
  const bool keeps_tokens = weights.embedding && !tokens.owner;
  if (keeps_tokens && !positions.owner) return;
  checked(positions, kPositionTable, shape.context_length, width);
  if (keeps_tokens) {
    weights.embedding = device.with_positions(*weights.embedding, positions.view);
    return;
  }
  checked(tokens, kTokenTable, shape.vocab_size, width);
  if (weights.tied) load_head(tokens.view);
  weights.embedding = device.load_embedding(tokens.view, positions.view,
                                            weights.tied ? weights.head.get() : nullptr, dtype);
}

void load_layer(Device& device, DType dtype, const Fetch& fetch, Weights& weights, Index index) {
  for (const auto& [member, names, in, out] : matrices_of_layer(weights.shape, index)) {
    check_interrupt();
    Shared<Linear>& linear = weights.layers[index].*member;
    const Tensor weight = fetch(names.weight);
    if (linear && !weight.owner) continue;
    const LinearParts parts(fetch, checked(weight, names.weight, in, out).view, names,
                            weights.shape.eps);
    linear = device.load_linear(parts.view(), dtype);
  }
}

}  // namespace

Shared<Weights> load_weights(Device& device, const Shape& shape, DType dtype, const Fetch& fetch,
                             const Weights* base) {
  auto weights = base ? std::make_shared<Weights>(*base) : std::make_shared<Weights>();
  weights->shape = shape;
  weights->layers.resize(shape.n_layers());
  // The largest tensors go first, so that a converted copy of them is gone before memory fills.
  load_ends(device, dtype, fetch, *weights);
  for (Index layer = 0; layer < shape.n_layers(); ++layer) {
    load_layer(device, dtype, fetch, *weights, layer);
  }
  return weights;
}

void read_matrix(Device& device, const Weights& weights, const std::string& name, Index rows,
                 Index columns, float* out) {
  const Shape& shape = weights.shape;
  const auto room_for = [&](Index own_rows, Index own_columns) {
    require(rows == own_rows && columns == own_columns, "the matrix has another shape");
    return out;
  };
  if (name == kTokenTable || name == kPositionTable) {
    const bool tokens = name == kTokenTable;
    return device.unpack(*weights.embedding,
                         tokens ? Embedding::Part::tokens : Embedding::Part::positions,
                         room_for(tokens ? shape.vocab_size : shape.context_length, shape.emb_dim));
  }
  if (name == head_names().weight) {
    return device.unpack(*weights.head, true, room_for(weights.n_outputs, shape.emb_dim));
  }
  for (Index layer = 0; layer < std::ssize(weights.layers); ++layer) {
    for (const auto& [member, names, inputs, outputs] : matrices_of_layer(shape, layer)) {
      if (name != names.weight) continue;
      return device.unpack(*(weights.layers[layer].*member), false, room_for(inputs, outputs));
    }
  }
  throw std::invalid_argument("there is no matrix " + name);
}

}  // namespace gptkern
