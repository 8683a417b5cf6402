// Hands a checkpoint to the backend one matrix at a time, so that no second copy of it is held.
#include <algorithm>
#include <limits>
#include <utility>

#include "core/errors.h"
#include "core/model.h"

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

Model::Model(Shape shape, std::unique_ptr<Backend> backend, const Fetch& fetch)
    : shape_(std::move(shape)), backend_(std::move(backend)) {
  // The largest tensors go first, so that a converted copy of them is gone before memory fills.
  load_ends(fetch);
  for (Index layer = 0; layer < shape_.n_layers(); ++layer) load_block(fetch, layer);
}

void Model::load_ends(const Fetch& fetch) {
  const Index width = shape_.emb_dim;
  const auto load_head = [&](const MatrixView& rows) {
    n_outputs_ = rows.rows;
    const LinearParts parts(fetch, rows.transposed(), "lm_head", "ln_f", shape_.eps);
    head_ = backend_->load_head(parts.view());
  };
  if (const Tensor own = fetch("lm_head.weight"); own.owner) {
    load_head(checked(own, "lm_head.weight", std::max<Index>(own.view.rows, 1), width).view);
  }
  const bool tied = !head_;
  const Tensor tokens = fetch_matrix(fetch, "wte.weight", shape_.vocab_size, width);
  if (tied) load_head(tokens.view);
  const Tensor positions = fetch_matrix(fetch, "wpe.weight", shape_.context_length, width);
  embedding_ = backend_->load_embedding(tokens.view, positions.view, tied ? head_.get() : nullptr);
}

void Model::load_block(const Fetch& fetch, Index layer) {
  const std::string prefix = "h." + std::to_string(layer) + ".";
  const auto load = [&](const std::string& name, Index in, Index out, const std::string& norm) {
    check_interrupt();
    const Tensor weight = fetch_matrix(fetch, prefix + name + ".weight", in, out);
    const LinearParts parts(fetch, weight.view, prefix + name, norm, shape_.eps);
    return backend_->load_linear(parts.view());
  };
  const Index width = shape_.emb_dim;
  Block& block = blocks_.emplace_back();
  block.qkv = load("attn.c_attn", width, 3 * width, prefix + "ln_1");
  block.attention_out = load("attn.c_proj", width, width, "");
  block.expand = load("mlp.c_fc", width, shape_.hidden_dim, prefix + "ln_2");
  block.contract = load("mlp.c_proj", shape_.hidden_dim, width, "");
}

bool Model::ready_to_draft(Index steps_ahead) {
  if (draft_tried_) return !draft_blocks_.empty();
  if (++undrafted_steps_ + steps_ahead < kStepsWorthADraft) return false;
  try {
    std::vector<Block> copies;
    copies.reserve(blocks_.size());
    for (const Block& block : blocks_) {
      copies.push_back(
          {backend_->load_draft(*block.qkv), backend_->load_draft(*block.attention_out),
           backend_->load_draft(*block.expand), backend_->load_draft(*block.contract)});
    }
    backend_->load_draft(*head_);
    draft_blocks_ = std::move(copies);
  } catch (const std::bad_alloc&) {
    // Generation needs no draft.
  }
  draft_tried_ = true;
  return !draft_blocks_.empty();
}

}  // namespace gptkern
