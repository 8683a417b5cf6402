#include "core/training/parameters.h"

#include <algorithm>
#include <map>

#include "core/errors.h"
#include "core/tensor_names.h"

namespace gptkern {
namespace {

// Hands out each parameter once, so that none can be left without a place or a gradient.
class Unplaced {
 public:
  explicit Unplaced(const NamedParameters& all) : left_(all.begin(), all.end()) {
    require(left_.size() == all.size(), "two parameters have one name");
  }

  bool empty() const { return left_.empty(); }

  // 0 when there is no such parameter.
  Index rows_of(const std::string& name) const {
    const auto found = left_.find(name);
    return found == left_.end() ? 0 : found->second.values.rows;
  }

  Parameter take(const std::string& name, Index rows, Index columns) {
    const auto entry = left_.extract(name);
    if (!entry || entry.mapped().values.rows != rows || entry.mapped().values.columns != columns) {
      throw std::invalid_argument(name + " is missing or misshapen");
    }
    return entry.mapped();
  }

  // A Linear's vectors. Its bias, and its norm's shift, may be missing.
  void take_vectors(const LinearNames& names, Index in, Index out, TrainableLinear& linear) {
    if (rows_of(names.bias)) linear.bias = take(names.bias, 1, out);
    if (names.norm_scale.empty()) return;
    linear.norm_scale = take(names.norm_scale, 1, in);
    if (rows_of(names.norm_shift)) linear.norm_shift = take(names.norm_shift, 1, in);
  }

 private:
  std::map<std::string, Parameter> left_;
};

Layer arrange_layer(Unplaced& parameters, const Shape& shape, Index index, float lora_scale) {
  Layer layer;
  for (const auto& [member, names, in, out] : matrices_of_layer(shape, index)) {
    auto linear = std::make_shared<TrainableLinear>();
    linear->weight = parameters.take(names.weight, in, out);
    parameters.take_vectors(names, in, out, *linear);
    if (const Index rank = parameters.rows_of(names.lora_a)) {
      linear->lora_a = parameters.take(names.lora_a, rank, in);
      linear->lora_b = parameters.take(names.lora_b, out, rank);
      linear->lora_scale = lora_scale;
    }
    linear->layer = index;
    linear->member = member;
    layer.*member = linear;
  }
  return layer;
}

}  // namespace

Weights arrange(const Shape& shape, const NamedParameters& named, float lora_scale) {
  Unplaced parameters(named);
  const LinearNames names = head_names();
  const Index width = shape.emb_dim, own_outputs = parameters.rows_of(names.weight);

  auto embedding = std::make_shared<TrainableEmbedding>();
  embedding->tokens = parameters.take(kTokenTable, shape.vocab_size, width);
  embedding->positions = parameters.take(kPositionTable, shape.context_length, width);
  embedding->tied = own_outputs == 0;

  auto head = std::make_shared<TrainableLinear>();
  head->weight =
      embedding->tied ? embedding->tokens : parameters.take(names.weight, own_outputs, width);
  const Index n_outputs = head->weight.values.rows;
  parameters.take_vectors(names, width, n_outputs, *head);

  Weights weights{shape, n_outputs, head, embedding, {}};
  for (Index i = 0; i < shape.n_layers(); ++i) {
    weights.layers.push_back(arrange_layer(parameters, shape, i, lora_scale));
  }
  require(parameters.empty(), "a parameter has no place in the model");
  return weights;
}

Index first_trained_layer(const Weights& weights) {
  if (trainable(*weights.embedding).trains()) return 0;
  const auto trains = [](const Layer& layer) {
    return trainable(*layer.qkv).trains() || trainable(*layer.attention_out).trains() ||
           trainable(*layer.expand).trains() || trainable(*layer.contract).trains();
  };
  return std::ranges::find_if(weights.layers, trains) - weights.layers.begin();
}

}  // namespace gptkern
