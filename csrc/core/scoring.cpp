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

Index common_prefix(std::span<const Token> a, std::span<const Token> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

std::vector<TokenScore> score_windows(Model& model, std::span<const Token> ids,
                                      std::span<const Window> windows, const bool* marked) {
  require(model.n_outputs() == model.shape().vocab_size, "a class head cannot score");
  model.check_ids(ids);
  std::vector<TokenScore> scores(count_scored(model, std::ssize(ids), windows));
  TokenScore* out = scores.data();
  const Index budget = model.backend().capacity().batch_rows;

  Batch batch;
  std::vector<Token> targets;
  std::span<const Token> leader;  // the latest window of this batch to run whole
  Index leader_row = 0;
  const auto run_batch = [&] {
    const std::lock_guard lock(model.turn());
    model.forward(batch);
    model.backend().score(Buffer::stream, model.head(), targets.data(), marked, out);
    out += batch.outputs;
    batch.clear();
    targets.clear();
  };

  for (const auto [start, length, scored] : windows) {
    const auto fed = ids.subspan(start, length);
    const Index context = length - scored;
    Index shared = common_prefix(fed.first(context), leader);
    // A window that shares little does more good as the leader of those that follow.
    if (2 * shared < context) shared = 0;
    // A shared context is worth more than the budget, which a long one would fill by itself.
    const Index limit = shared > 0 ? budget + std::ssize(leader) : budget;
    if (batch.rows() > 0 && batch.rows() + length - shared > limit) {
      run_batch();
      shared = 0;
    }
    if (shared == 0) {
      leader = fed;
      leader_row = batch.rows();
    }
    batch.add(fed.subspan(shared), {.start = shared, .outputs = scored, .prefix_row = leader_row});
    const auto predicted = ids.subspan(start + context + 1, scored);
    targets.insert(targets.end(), predicted.begin(), predicted.end());
  }
  if (batch.rows() > 0) run_batch();
  return scores;
}

}  // namespace gptkern
