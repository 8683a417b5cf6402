#include "core/scoring.h"

#include <algorithm>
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

// How many of a window's first ids need not run again after `leader`.
Index shared_context(std::span<const Token> context, std::span<const Token> leader) {
  const Index shared = std::ranges::mismatch(context, leader).in1 - context.begin();
  // A window that shares little does more good as the leader of those that follow.
  return 2 * shared < std::ssize(context) ? 0 : shared;
}

// Windows that run together. Those that begin as an earlier one does, run that beginning once.
class WindowBatch {
 public:
  explicit WindowBatch(Index budget) : budget_(budget) {}

  // Returns false, and adds nothing, if the batch is full.
  bool add(std::span<const Token> fed, std::span<const Token> predicted,
           std::span<const Token> next_context) {
    const Index context = std::ssize(fed) - std::ssize(predicted);
    Index shared = shared_context(fed.first(context), leader_.fed);
    // A shared context is worth more than the budget, which a long one would fill by itself.
    const Index limit = shared > 0 ? budget_ + std::ssize(leader_.fed) : budget_;
    // Every text begins with the start token, which is a tenth of a sentence's work. But only a
    // window that runs whole can lend its rows to the next.
    const bool shares_start = context == 0 && leader_.first_output >= 0 &&
                              fed[0] == leader_.fed[0] && shared_context(next_context, fed) <= 1;
    if (shares_start) shared = 1;
    const bool full =
        batch_.rows() + std::ssize(fed) - shared > limit || std::ssize(targets_) >= 2 * limit;
    if (full && !targets_.empty()) return false;

    if (shared == 0) leader_ = {fed, batch_.rows(), context == 0 ? batch_.outputs : -1};
    targets_.insert(targets_.end(), predicted.begin(), predicted.end());
    if (shares_start) rows_.push_back(static_cast<int>(leader_.first_output));
    const Index outputs = std::ssize(targets_) - std::ssize(rows_);
    for (Index i = 0; i < outputs; ++i) rows_.push_back(static_cast<int>(batch_.outputs + i));
    if (outputs > 0) {
      batch_.add(fed.subspan(shared),
                 {.start = shared, .outputs = outputs, .prefix_row = leader_.row});
    }
    return true;
  }

  // Leaves the batch empty, and returns where the next scores go.
  TokenScore* run(Model& model, const bool* marked, TokenScore* out) {
    if (targets_.empty()) return out;
    const std::lock_guard lock(model.turn());
    model.forward(batch_);
    model.backend().score(Buffer::stream, model.head(), rows_, targets_.data(), marked, out);
    out += targets_.size();
    *this = WindowBatch(budget_);
    return out;
  }

 private:
  // The latest window to run whole.
  struct Leader {
    std::span<const Token> fed;
    Index row = 0;
    Index first_output = -1;  // of its first row, if that has one
  };

  Index budget_;
  Batch batch_;
  Leader leader_;
  std::vector<Token> targets_;
  std::vector<int> rows_;  // the output that predicts each target
};

}  // namespace

std::vector<TokenScore> score_windows(Model& model, std::span<const Token> ids,
                                      std::span<const Window> windows, const bool* marked) {
  require(model.n_outputs() == model.shape().vocab_size, "a class head cannot score");
  model.check_ids(ids);
  std::vector<TokenScore> scores(count_scored(model, std::ssize(ids), windows));
  TokenScore* out = scores.data();
  WindowBatch batch(model.backend().capacity().batch_rows);
  for (std::size_t i = 0; i < windows.size(); ++i) {
    const auto [start, length, scored] = windows[i];
    const Window next = i + 1 < windows.size() ? windows[i + 1] : Window{};
    const auto fed = ids.subspan(start, length);
    const auto predicted = ids.subspan(start + length - scored + 1, scored);
    const auto next_context = ids.subspan(next.start, next.length - next.scored);
    while (!batch.add(fed, predicted, next_context)) out = batch.run(model, marked, out);
  }
  batch.run(model, marked, out);
  return scores;
}

}  // namespace gptkern
