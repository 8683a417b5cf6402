#include "core/scoring.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/errors.h"

namespace gptkern {
namespace {

Index count_scored(const Model& model, Index ids, std::span<const Window> windows) {
  Index total = 0;
  for (const auto [start, length, scored] : windows) {
    require(scored >= 1 && scored <= length && length <= model.shape().context_length &&
                start >= 0 && start < ids - length,
            "a window does not fit the ids or the context");
    total += scored;
  }
  return total;
}

// A window's input. Nobody wants the outputs of its first `context` ids.
struct WindowInput {
  std::span<const Token> ids;
  Index context = 0;
  Index index = 0;  // among the call's windows
};

// How many first rows `follower` can take from `leader`, with the outputs that it wants of them.
Index shared_rows(const WindowInput& follower, const WindowInput& leader) {
  const Index alike = std::ranges::mismatch(follower.ids, leader.ids).in1 - follower.ids.begin();
  return follower.context < leader.context ? std::min(alike, follower.context) : alike;
}

// Windows that run together. Those that begin as an earlier one does, run that beginning once: the
// start token, a question's context, or the words that a minimal pair has in common.
class WindowBatch {
 public:
  // Hooks must see each sequence whole, so a hooked model shares nothing.
  explicit WindowBatch(const Model& model)
      : budget_(model.capacity().batch_rows), shares_(!model.hooks()) {}

  // Returns false, and adds nothing, if the batch is full.
  bool add(const WindowInput& input, std::span<const Token> predicted, const WindowInput& next) {
    Index shared = shares_ ? shared_rows(input, leader_.input) : 0;
    // Only a window that runs whole can lend its rows, which may save the next more than it costs.
    if (shared_rows(next, input) >= 2 * shared) shared = 0;
    // Shared rows come on top of the budget, which a long context would fill by itself.
    const Index limit = budget_ + shared, length = std::ssize(input.ids);
    const bool full = batch_.rows() + length - shared > limit || std::ssize(targets_) >= 2 * limit;
    if (full && !targets_.empty()) return false;

    if (shared == 0) leader_ = {input, batch_.rows(), batch_.outputs()};
    const Index first_own = std::max(shared, input.context);
    for (Index position = input.context; position < length; ++position) {
      const Index output = position < shared ? leader_.output + position - leader_.input.context
                                             : batch_.outputs() + position - first_own;
      rows_.push_back(static_cast<int>(output));
    }
    targets_.insert(targets_.end(), predicted.begin(), predicted.end());
    if (shared < length) {
      batch_.add(input.ids.subspan(shared), {.start = shared,
                                             .outputs = length - first_own,
                                             .prefix_row = leader_.row,
                                             .text = input.index});
    }
    return true;
  }

  // Leaves the batch empty, and returns where the next scores go.
  TokenScore* run(const Model& model, const bool* marked, TokenScore* out) {
    if (targets_.empty()) return out;
    const std::lock_guard lock(model.turn());
    const HeadInput in = model.run(batch_).head_input;
    model.device().score(in, model.head(), rows_, targets_.data(), marked, out);
    // Any NaN among a row's logits reaches the target's through their sum.
    for (const TokenScore* end = out + targets_.size(); out != end; ++out) {
      if (std::isnan(out->logprob)) throw NotFinite();
    }
    *this = WindowBatch(model);
    return out;
  }

 private:
  // The latest window to run whole.
  struct Leader {
    WindowInput input;
    Index row = 0, output = 0;  // its first of each in the batch
  };

  Index budget_;
  bool shares_;
  Batch batch_;
  Leader leader_;
  std::vector<Token> targets_;
  std::vector<int> rows_;  // the output that predicts each target
};

}  // namespace

std::vector<TokenScore> score_windows(const Model& model, std::span<const Token> ids,
                                      std::span<const Window> windows, const bool* marked) {
  require(model.n_outputs() == model.shape().vocab_size, "a class head cannot score");
  model.check_ids(ids);
  std::vector<TokenScore> scores(count_scored(model, std::ssize(ids), windows));
  TokenScore* out = scores.data();
  WindowBatch batch(model);
  const auto input_of = [&](std::size_t i) {
    const auto [start, length, scored] = windows[i];
    return WindowInput{ids.subspan(start, length), length - scored, Index(i)};
  };
  for (std::size_t i = 0; i < windows.size(); ++i) {
    const auto [start, length, scored] = windows[i];
    const auto predicted = ids.subspan(start + length - scored + 1, scored);
    const WindowInput next = i + 1 < windows.size() ? input_of(i + 1) : WindowInput{};
    while (!batch.add(input_of(i), predicted, next)) out = batch.run(model, marked, out);
  }
  batch.run(model, marked, out);
  return scores;
}

}  // namespace gptkern
