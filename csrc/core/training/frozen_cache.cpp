#include "core/training/frozen_cache.h"

#include <algorithm>

namespace gptkern {
namespace {

// The most that the ids, the map and the hashes take for each stored row.
constexpr Index kBookkeepingBytes = 128;

std::vector<Token> ids_of(const Batch& batch, const Segment& segment) {
  const auto first = batch.tokens.begin() + segment.first_row;
  return {first, first + segment.rows};
}

}  // namespace

// The last layer always runs, since which of its rows it works out depends on the targets.
FrozenCache::FrozenCache(const Weights& weights, Index bytes)
    : weights_(weights),
      layers_(std::min(first_trained_layer(weights), weights.shape.n_layers() - 1)),
      bytes_(bytes) {}

Matrix FrozenCache::forward(TrainingPass& pass, const Hooks* hooks) {
  const bool repeats = !hooks && pass.options.dropout == 0;
  const Index skipped = repeats && bytes_ > 0 ? layers_ : 0;
  if (skipped > 0) fill_residual(pass);
  return gptkern::forward(pass, weights_, hooks, skipped).rows;
}

// The sequences that are not known go through the frozen layers as a batch of their own.
void FrozenCache::fill_residual(TrainingPass& pass) {
  const Batch& batch = pass.batch;
  Batch unknown;
  std::vector<Matrix> known;  // for each segment, or none
  for (const Segment& segment : batch.segments) {
    const Ids ids = ids_of(batch, segment);
    const auto found = outputs_.find(ids);
    known.push_back(found == outputs_.end() ? Matrix{} : found->second);
    if (!known.back()) unknown.add(ids, {.outputs = segment.outputs});
  }
  Matrix fresh;
  if (unknown.rows() > 0) {
    TrainingPass lower = pass.for_batch(unknown);
    const Matrix output = forward_up_to(lower, weights_, layers_);
    fresh = pass.at(Slot::normed, 0, output.rows);  // the whole batch needs the residual's slot
    pass.device.copy(output, fresh);
  }

  const Matrix x = pass.at(Slot::residual, 0, batch.rows());
  auto next = unknown.segments.begin();
  for (Index i = 0; i < std::ssize(known); ++i) {
    const Segment& segment = batch.segments[i];
    const Matrix output = known[i] ? known[i] : fresh.some_rows((next++)->first_row, segment.rows);
    pass.device.copy(output, x.some_rows(segment.first_row, segment.rows));
    if (!known[i]) offer(pass.device, ids_of(batch, segment), segment, output);
  }
  reused_rows_ += batch.rows() - unknown.rows();
}

// Nothing is ever dropped: an epoch asks for each sequence once, so to make room would only swap
// one that is due soon for one that is due late.
void FrozenCache::offer(Device& device, Ids ids, const Segment& segment, const Matrix& output) {
  const Index capacity = bytes_ / (output.stride * Index{sizeof(float)} + kBookkeepingBytes);
  if (used_rows_ + output.rows > capacity || outputs_.contains(ids)) return;
  // A sequence with a class or a prompt returns in each epoch. One that is all targets is likely a
  // window of running text, which the next epoch cuts elsewhere, so it must first come twice.
  if (segment.outputs == segment.rows && is_first_sight(ids, capacity / 4)) return;
  if (!store_) store_ = device.reserve(memory_, capacity, output.columns, DType::float32);
  const Matrix kept = store_.some_rows(used_rows_, output.rows);
  device.copy(output, kept);  // before it can be found, since a copy may be interrupted
  used_rows_ += output.rows;
  outputs_.emplace(std::move(ids), kept);
}

bool FrozenCache::is_first_sight(const Ids& ids, Index most_remembered) {
  if (std::ssize(seen_) > most_remembered) seen_.clear();
  return seen_.insert(seed_after(ids, 0)).second;
}

}  // namespace gptkern
