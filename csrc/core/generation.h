// The loop of generation, with continuous batching: a finished prompt leaves, a waiting one joins.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "core/decoder.h"

namespace gptkern {

// Gives some of the completions more tokens: Decoder::step, or a quicker way to the same ones.
using Step = std::function<void(Decoder&, Completions)>;

// Holds the model's turn for one step at a time, so that several can be under way at once. Each
// serves one thread at a time.
class Generation {
 public:
  using NewTokens = std::vector<std::pair<Index, Token>>;  // which completion, and its token

  // There is a seed for each prompt. Its options.per_prompt completions follow each other.
  Generation(const Model& model, std::vector<Sequence> prompts,
             std::span<const std::uint64_t> seeds, const DecodingOptions& options, Step step);

  const Model& model() const { return decoder_.model(); }
  bool done() const;
  // Runs a step, which may give a completion several tokens.
  NewTokens advance();
  void stop(Index index);
  // Whoever reads them holds the model's turn.
  std::span<const Completion> completions() const { return completions_; }

 private:
  Index positions_needed(Index prompt_length) const;
  Index end_of_admission() const;
  void admit();
  void retire_finished();

  Decoder decoder_;
  Step step_;
  std::vector<Sequence> prompts_;  // each until its last completion has started
  std::vector<Completion> completions_;
  std::vector<Completion*> active_;
  Index next_waiting_ = 0;
};

}  // namespace gptkern
