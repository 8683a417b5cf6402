#include "core/weights.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "core/backend.h"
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

// Owns the vectors of a LinearView. `norm` is empty when there is none.
class LinearParts {
 public:
  LinearParts(const Fetch& fetch, const MatrixView& weight, const std::string& name,
              const std::string& norm, float eps)
      : bias_(fetch_vector(fetch, name + ".bias", weight.columns)) {
    view_.weight = weight;
    if (!bias_.empty()) view_.bias = bias_.data();
    if (norm.empty()) return;
    scale_ = fetch_vector(fetch, norm + ".weight", weight.rows);
    if (scale_.empty()) throw std::invalid_argument(norm + ".weight is missing");
    shift_ = fetch_vector(fetch, norm + ".bias", weight.rows);
    shift_.resize(weight.rows);
    view_.norm = {scale_.data(), shift_.data(), eps};
  }

  const LinearView& view() const { return view_; }

 private:
  std::vector<float> bias_, scale_, shift_;
  LinearView view_;
};

void load_ends(Backend& backend, const Fetch& fetch, Weights& weights) {
  const Shape& shape = weights.shape;
  const Index width = shape.emb_dim;
  const auto load_head = [&](const MatrixView& rows) {
    weights.n_outputs = rows.rows;
    const LinearParts parts(fetch, rows.transposed(), "lm_head", "ln_f", shape.eps);
    weights.head = backend.load_head(parts.view());
  };
  if (const Tensor own = fetch("lm_head.weight"); own.owner) {
    load_head(checked(own, "lm_head.weight", std::max<Index>(own.view.rows, 1), width).view);
  }
  const bool tied = !weights.head;
  const Tensor tokens = fetch_matrix(fetch, "wte.weight", shape.vocab_size, width);
  if (tied) load_head(tokens.view);
  const Tensor positions = fetch_matrix(fetch, "wpe.weight", shape.context_length, width);
  weights.embedding =
      backend.load_embedding(tokens.view, positions.view, tied ? weights.head.get() : nullptr);
}

Layer load_layer(Backend& backend, const Fetch& fetch, const Shape& shape, Index index) {
  const std::string prefix = layer_prefix(index);
  Layer layer;
  const auto load = [&](const LinearName& name, Index in, Index out) {
    check_interrupt();
    const Tensor weight = fetch_matrix(fetch, prefix + name.linear + ".weight", in, out);
    const LinearParts parts(fetch, weight.view, prefix + name.linear,
                            name.norm ? prefix + name.norm : "", shape.eps);
    layer.*name.member = backend.load_linear(parts.view());
  };
  load(kQkv, shape.emb_dim, 3 * shape.emb_dim);
  load(kAttentionOut, shape.emb_dim, shape.emb_dim);
  load(kExpand, shape.emb_dim, shape.hidden_dim);
  load(kContract, shape.hidden_dim, shape.emb_dim);
  return layer;
}

// Which part of a Linear `name` means, given the names of its matrix and of its norm.
std::optional<Linear::Part> part_named(const std::string& name, const std::string& linear,
                                       const std::string& norm) {
  if (name == linear + ".weight") return Linear::Part::weight;
  if (name == linear + ".bias") return Linear::Part::bias;
  if (!norm.empty() && name == norm + ".weight") return Linear::Part::norm_scale;
  if (!norm.empty() && name == norm + ".bias") return Linear::Part::norm_shift;
  return std::nullopt;
}

}  // namespace

void Shape::check() const {
  const auto in_range = [](Index size) {
    return size >= 1 && size <= std::numeric_limits<Token>::max();
  };
  require(std::ranges::all_of(std::initializer_list<Index>{vocab_size, context_length, emb_dim,
                                                           n_heads, hidden_dim, n_layers()},
                              in_range),
          "a size of the model is below 1 or above 2**31 - 1");
  require(emb_dim % n_heads == 0, "emb_dim is not a multiple of n_heads");
}

void Shape::check_ids(std::span<const Token> ids) const {
  require(std::ranges::all_of(ids, [&](Token id) { return id >= 0 && id < vocab_size; }),
          "an id is outside the vocabulary");
}

Shared<Weights> load_weights(Backend& backend, const Shape& shape, const Fetch& fetch) {
  auto weights = std::make_shared<Weights>();
  weights->shape = shape;
  // The largest tensors go first, so that a converted copy of them is gone before memory fills.
  load_ends(backend, fetch, *weights);
  for (Index layer = 0; layer < shape.n_layers(); ++layer) {
    weights->layers.push_back(load_layer(backend, fetch, shape, layer));
  }
  return weights;
}

std::vector<float> read_tensor(Backend& backend, const Weights& weights, const std::string& name) {
  if (name == "wte.weight") return backend.read(*weights.embedding, Embedding::Part::tokens);
  if (name == "wpe.weight") return backend.read(*weights.embedding, Embedding::Part::positions);
  if (const auto part = part_named(name, "lm_head", "ln_f"))
    return backend.read(*weights.head, *part);
  for (Index layer = 0; layer < std::ssize(weights.layers); ++layer) {
    const std::string prefix = layer_prefix(layer);
    if (!name.starts_with(prefix)) continue;
    for (const auto& [member, linear, norm] : {kQkv, kAttentionOut, kExpand, kContract}) {
      if (const auto part = part_named(name, prefix + linear, norm ? prefix + norm : "")) {
        return backend.read(*(weights.layers[layer].*member), *part);
      }
    }
  }
  throw std::invalid_argument("there is no tensor " + name);
}

}  // namespace gptkern
