#include "core/weights.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/device.h"
#include "core/errors.h"
#include "core/process.h"
#include "core/tensor_names.h"

namespace gptkern {
namespace {

Tensor checked(Tensor tensor, const std::string& name, Index rows, Index columns) {
  if (!tensor.owner || tensor.view.rows != rows || tensor.view.columns != columns) {
    throw std::invalid_argument(name + " is missing or misshapen");
  }
  return tensor;
}

Tensor fetch_matrix(const Fetch& fetch, const std::string& name, Index rows, Index columns) {
  return checked(fetch(name), name, rows, columns);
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
  const bool tied = !weights.head;
  const Tensor tokens = fetch_matrix(fetch, kTokenTable, shape.vocab_size, width);
  if (tied) load_head(tokens.view);
  const Tensor positions = fetch_matrix(fetch, kPositionTable, shape.context_length, width);
  weights.embedding = device.load_embedding(tokens.view, positions.view,
                                            tied ? weights.head.get() : nullptr, dtype);
}

Layer load_layer(Device& device, DType dtype, const Fetch& fetch, const Shape& shape, Index index) {
  Layer layer;
  for (const auto& [member, names, in, out] : matrices_of_layer(shape, index)) {
    check_interrupt();
    const Tensor weight = fetch_matrix(fetch, names.weight, in, out);
    const LinearParts parts(fetch, weight.view, names, shape.eps);
    layer.*member = device.load_linear(parts.view(), dtype);
  }
  return layer;
}

std::optional<Linear::Part> part_named(const std::string& name, const LinearNames& names) {
  if (name == names.weight) return Linear::Part::weight;
  if (name == names.bias) return Linear::Part::bias;
  if (names.norm_scale.empty()) return std::nullopt;
  if (name == names.norm_scale) return Linear::Part::norm_scale;
  if (name == names.norm_shift) return Linear::Part::norm_shift;
  return std::nullopt;
}

}  // namespace

Shared<Weights> load_weights(Device& device, const Shape& shape, DType dtype, const Fetch& fetch) {
  auto weights = std::make_shared<Weights>();
  weights->shape = shape;
  // The largest tensors go first, so that a converted copy of them is gone before memory fills.
  load_ends(device, dtype, fetch, *weights);
  for (Index layer = 0; layer < shape.n_layers(); ++layer) {
    weights->layers.push_back(load_layer(device, dtype, fetch, shape, layer));
  }
  return weights;
}

std::vector<float> read_tensor(Device& device, const Weights& weights, const std::string& name) {
  if (name == kTokenTable) return device.unpack(*weights.embedding, Embedding::Part::tokens);
  if (name == kPositionTable) return device.unpack(*weights.embedding, Embedding::Part::positions);
  if (const auto part = part_named(name, head_names())) return device.unpack(*weights.head, *part);
  for (Index layer = 0; layer < std::ssize(weights.layers); ++layer) {
    for (const LayerMatrix& matrix : matrices_of_layer(weights.shape, layer)) {
      if (const auto part = part_named(name, matrix.names)) {
        return device.unpack(*(weights.layers[layer].*matrix.member), *part);
      }
    }
  }
  throw std::invalid_argument("there is no tensor " + name);
}

}  // namespace gptkern
