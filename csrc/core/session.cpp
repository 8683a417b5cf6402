#include "core/session.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "core/errors.h"
#include "system/threads.h"

namespace gptkern {

Session::Session(const Model& model, std::span<const Token> ids, Index keep)
    : model_(model), sequence_(model.shape().context_length, keep) {
  model.check_ids(ids);
  sequence_.append(ids);
}

Index Session::size() const {
  const std::lock_guard guard(system::brief_mutex());
  return sequence_.size();
}

std::vector<Token> Session::ids_from(Index first) const {
  const std::lock_guard guard(system::brief_mutex());
  return sequence_.ids_from(std::clamp<Index>(first, 0, sequence_.size()));
}

Session Session::fork() const {
  const std::lock_guard lock(model_.turn());
  return *this;
}

Sequence Session::sequence() const {
  const std::lock_guard lock(model_.turn());
  return sequence_;
}

void Session::append(std::span<const Token> ids) {
  model_.check_ids(ids);
  const std::lock_guard lock(model_.turn());
  if (!ids.empty()) logits_.reset();
  sequence_.append(ids);
}

void Session::truncate(Index size) {
  const std::lock_guard lock(model_.turn());
  if (size == sequence_.size()) return;
  logits_.reset();
  sequence_.truncate(size);
}

void Session::take_cache(const Sequence& other) {
  const std::lock_guard lock(model_.turn());
  const Index common = sequence_.history().common_size(other.history());
  Sequence fork = other;
  fork.truncate(common);
  fork.append(sequence_.ids_from(common));
  if (fork.cached() <= sequence_.cached()) return;
  const std::lock_guard guard(system::brief_mutex());
  std::swap(sequence_, fork);
}

void Session::feed(const Model& model, std::span<Session* const> sessions, IdRows rows,
                   float* out) {
  require(rows.size() == sessions.size(), "there is not one row for each session");
  require(std::set(sessions.begin(), sessions.end()).size() == sessions.size(),
          "a session comes twice");
  const std::lock_guard lock(model.turn());
  std::vector<Index> sizes;
  std::vector<Shared<std::vector<float>>> old_logits;
  for (std::size_t i = 0; i < sessions.size(); ++i) {
    require(sessions[i]->model_ == model, "a session is another model's");
    model.check_ids(rows[i]);
    sizes.push_back(sessions[i]->sequence_.size());
    old_logits.push_back(sessions[i]->logits_);
    require(sizes[i] > 0 || !rows[i].empty(), "an empty session has no logits");
  }

  const Index width = model.n_outputs();
  std::vector<Session*> stale;
  std::vector<Shared<std::vector<float>>> fresh;
  try {
    std::vector<Sequence*> sequences;
    for (std::size_t i = 0; i < sessions.size(); ++i) {
      if (rows[i].empty() && sessions[i]->logits_) continue;
      sessions[i]->logits_.reset();  // first, since another thread may fork the process meanwhile
      sessions[i]->sequence_.append(rows[i]);
      sessions[i]->sequence_.text = Index(i);
      stale.push_back(sessions[i]);
      sequences.push_back(&sessions[i]->sequence_);
    }
    run_sequences(model, sequences, Caching::unless_sliding, out);
    for (const float* row = out; fresh.size() < stale.size(); row += width) {
      fresh.push_back(std::make_shared<std::vector<float>>(row, row + width));
    }
  } catch (...) {
    for (std::size_t i = 0; i < sessions.size(); ++i) {
      sessions[i]->sequence_.truncate(sizes[i]);
      sessions[i]->logits_ = old_logits[i];
    }
    throw;
  }
  for (std::size_t i = 0; i < stale.size(); ++i) stale[i]->logits_ = std::move(fresh[i]);
  if (stale.size() == sessions.size()) return;
  for (const Session* session : sessions) out = std::ranges::copy(*session->logits_, out).out;
}

}  // namespace gptkern
