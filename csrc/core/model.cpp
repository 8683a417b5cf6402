#include "core/model.h"

#include <algorithm>
#include <mutex>

#include "core/errors.h"

namespace gptkern {

void Model::forward(const Batch& batch, const std::function<void(Index)>& watch) {
  using enum Buffer;
  Backend& backend = *backend_;
  backend.begin(batch);
  backend.embed(*embedding_, stream);
  if (watch) watch(0);
  for (Index layer = 0; layer < shape_.n_layers(); ++layer) {
    const Block& block = (batch.draft ? draft_blocks_ : blocks_)[layer];
    backend.norm_linear(stream, *block.qkv, qkv, Activation::none);
    // Of the other rows, the last block needs only the keys and values.
    if (layer + 1 == shape_.n_layers()) backend.keep_outputs(stream);
    backend.attention(qkv, layer, mixed);
    backend.linear_add(mixed, *block.attention_out, stream);
    backend.norm_linear(stream, *block.expand, hidden, shape_.activation);
    backend.linear_add(hidden, *block.contract, stream);
    if (watch) watch(layer + 1);
    check_interrupt();
  }
}

void Model::logits(std::span<const std::span<const Token>> rows, bool last_only, float* out) {
  for (const auto row : rows) {
    require(std::ssize(row) <= shape_.context_length, "a row is longer than the context");
    check_ids(row);
  }
  const std::lock_guard lock(turn_);
  const Index budget = backend_->capacity().batch_rows;
  Batch batch;
  for (auto row = rows.begin(); row != rows.end(); batch.clear()) {
    do {
      batch.add(*row, {.outputs = last_only ? 1 : std::ssize(*row)});
    } while (++row != rows.end() && batch.rows() + std::ssize(*row) <= budget);
    forward(batch);
    backend_->logits(Buffer::stream, *head_, out);
    out += batch.outputs * n_outputs_;
  }
}

void Model::trace(std::span<const Token> ids, float* hidden, float* qkv) {
  const Index rows = std::ssize(ids);
  require(rows >= 1 && rows <= shape_.context_length, "the ids do not fit the context");
  check_ids(ids);
  const std::lock_guard lock(turn_);
  Batch batch;
  batch.add(ids, {.outputs = rows});
  const Index layer_size = rows * shape_.emb_dim;
  forward(batch, [&](Index blocks) {
    backend_->read(Buffer::stream, hidden + blocks * layer_size);
    if (blocks > 0) backend_->read(Buffer::qkv, qkv + (blocks - 1) * 3 * layer_size);
  });
}

void Model::project(const float* hidden, Index rows, float* out) {
  const std::lock_guard lock(turn_);
  const Index budget = backend_->capacity().batch_rows;
  for (Index row = 0; row < rows; row += budget) {
    backend_->write(Buffer::stream, hidden + row * shape_.emb_dim, std::min(budget, rows - row));
    backend_->logits(Buffer::stream, *head_, out + row * n_outputs_);
    check_interrupt();
  }
}

void Model::check_ids(std::span<const Token> ids) const {
  require(std::ranges::all_of(ids, [&](Token id) { return id >= 0 && id < shape_.vocab_size; }),
          "an id is outside the vocabulary");
}

std::vector<std::span<const Token>> split_rows(std::span<const Token> ids,
                                               std::span<const Index> lengths) {
  std::vector<std::span<const Token>> rows;
  rows.reserve(lengths.size());
  for (const Index length : lengths) {
    require(length >= 1 && length <= std::ssize(ids), "the lengths do not fit the ids");
    rows.push_back(ids.first(length));
    ids = ids.subspan(length);
  }
  require(ids.empty(), "the lengths do not fit the ids");
  return rows;
}

}  // namespace gptkern
