// The output of the lowest layers, kept for sequences that come again. While those layers and the
// embedding are frozen, it depends on a sequence's ids alone: not on the step, the batch or the
// threads. So to reuse it changes no bit.
#pragma once

#include <atomic>
#include <map>
#include <unordered_set>
#include <vector>

#include "core/training/pass.h"

namespace gptkern {

class FrozenCache {
 public:
  FrozenCache(const Weights& weights, Index bytes);

  // Does what forward() does, and leaves the same tape.
  Matrix forward(TrainingPass& pass, const Hooks* hooks);

  // For when a frozen weight changes.
  void clear() {
    outputs_.clear();
    used_rows_ = 0;
  }

  // How many rows have skipped the frozen layers. Tests use it to see the shortcut taken.
  Index reused_rows() const { return reused_rows_; }

 private:
  using Ids = std::vector<Token>;

  void fill_residual(TrainingPass& pass);
  void offer(Device& device, Ids ids, const Segment& segment, const Matrix& output);
  bool is_first_sight(const Ids& ids, Index most_remembered);

  const Weights& weights_;
  const Index layers_, bytes_;
  Buffer memory_;
  Matrix store_;  // the sequences' outputs, end to end
  Index used_rows_ = 0;
  std::map<Ids, Matrix> outputs_;
  std::unordered_set<std::uint64_t> seen_;  // hashes, which decide only what is worth keeping
  std::atomic<Index> reused_rows_ = 0;
};

}  // namespace gptkern
