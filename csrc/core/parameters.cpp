#include "core/parameters.h"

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
    return found == left_.end() ? 0 : found->second.rows;
  }

  Parameter take(const std::string& name, Index rows, Index columns) {
    const auto entry = left_.extract(name);
    if (!entry || entry.mapped().rows != rows || entry.mapped().columns != columns) {
      throw std::invalid_argument(name + " is missing or misshapen");
    }
    return entry.mapped();
  }

  Parameter take_bias(const std::string& owner, Index size) {
    return rows_of(owner + ".bias") ? take(owner + ".bias", 1, size) : Parameter{};
  }

  void take_norm(const std::string& name, Index size, TrainableLinear& linear) {
    linear.norm_scale = take(name + ".weight", 1, size);
    linear.norm_shift = take_bias(name, size);
  }

 private:
  std::map<std::string, Parameter> left_;
};

Layer arrange_layer(Unplaced& parameters, const Shape& shape, Index index, float lora_scale) {
  const std::string prefix = layer_prefix(index);
  Layer layer;
  const auto place = [&](const LinearName& names, Index in, Index out, Index dropout_site) {
    const std::string name = prefix + names.linear;
    auto linear = std::make_shared<TrainableLinear>();
    linear->weight = parameters.take(name + ".weight", in, out);
    linear->bias = parameters.take_bias(name, out);
    if (names.norm) parameters.take_norm(prefix + names.norm, in, *linear);
    if (const Index rank = parameters.rows_of(name + ".lora_A")) {
      linear->lora_a = parameters.take(name + ".lora_A", rank, in);
      linear->lora_b = parameters.take(name + ".lora_B", out, rank);
      linear->lora_scale = lora_scale;
    }
    linear->dropout_site = dropout_site;
    layer.*names.member = linear;
  };
  place(kQkv, shape.emb_dim, 3 * shape.emb_dim, 0);
  place(kAttentionOut, shape.emb_dim, shape.emb_dim, attention_out_site(index));
  place(kExpand, shape.emb_dim, shape.hidden_dim, 0);
  place(kContract, shape.hidden_dim, shape.emb_dim, contract_site(index));
  return layer;
}

}  // namespace

Weights arrange(const Shape& shape, const NamedParameters& named, float lora_scale) {
  Unplaced parameters(named);
  const Index width = shape.emb_dim, own_outputs = parameters.rows_of("lm_head.weight");

  auto embedding = std::make_shared<TrainableEmbedding>();
  embedding->tokens = parameters.take("wte.weight", shape.vocab_size, width);
  embedding->positions = parameters.take("wpe.weight", shape.context_length, width);
  embedding->tied = own_outputs == 0;

  auto head = std::make_shared<TrainableLinear>();
  head->weight =
      embedding->tied ? embedding->tokens : parameters.take("lm_head.weight", own_outputs, width);
  head->bias = parameters.take_bias("lm_head", head->weight.rows);
  parameters.take_norm("ln_f", width, *head);

  Weights weights{shape, head->weight.rows, head, embedding, {}};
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
