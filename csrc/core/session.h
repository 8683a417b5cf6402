// A sequence that outlasts calls, with the logits after its last id.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/logits.h"

namespace gptkern {

// Its methods take the model's turn, but for size() and ids_from(). One that throws leaves the ids
// and the logits as they were. Since a feed gives way between its passes, callers see to it that
// nothing else changes the session meanwhile.
class Session {
 public:
  // Runs nothing yet.
  Session(const Model& model, std::span<const Token> ids, Index keep);

  const Model& model() const { return model_; }
  Index size() const;
  std::vector<Token> ids_from(Index first) const;
  // Shares the past.
  Session fork() const;
  Sequence sequence() const;

  // Appends ids without running them; the next feed will.
  void append(std::span<const Token> ids);
  void truncate(Index size);
  // Takes the keys and values that `other` has for the ids that both begin with, if those are more.
  void take_cache(const Sequence& other);

  // Appends a row to each session, and gives each one's logits. A row may be empty.
  static void feed(const Model& model, std::span<Session* const> sessions, IdRows rows, float* out);

 private:
  Model model_;
  Sequence sequence_;
  Shared<std::vector<float>> logits_;  // null until they are computed
};

}  // namespace gptkern
