// Both generation loops, with continuous batching: a finished row leaves, a waiting one joins.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/model.h"

namespace gptkern {

struct GenerationOptions {
  Index max_new_tokens = 0;
  bool use_cache = true;
  std::optional<Token> eos;
  Sampling sampling;
  Drafting drafting = Drafting::never;
};

// Holds the model's turn for one step at a time, so that several can be under way at once.
class Generation {
 public:
  using NewTokens = std::vector<std::pair<Index, Token>>;  // row and token

  Generation(Model& model, std::span<const std::span<const Token>> prompts,
             std::span<const std::uint64_t> seeds, const GenerationOptions& options);

  bool done();
  // Runs a step, or as many as the backend or a draft takes at once.
  NewTokens advance();
  void stop(Index row);
  // Runs to the end, and returns each row's new tokens.
  std::vector<std::vector<Token>> finish();

 private:
  struct Row {
    std::vector<Token> tokens;  // the prompt, then what is new
    Index prompt_length = 0;
    std::uint64_t seed = 0;
    bool finished = false;
    std::unique_ptr<Cache> cache;
    Index reserved = 0;          // positions that the cache has room for
    Index cached = 0;            // and that it holds
    std::vector<Token> guesses;  // the last of `tokens`, then what a draft thinks will follow

    Index generated() const { return std::ssize(tokens) - prompt_length; }
  };

  Index positions_needed(const Row& row) const;
  void admit();
  void step(NewTokens& news);
  Index fill_batch();
  void add_to_batch(const Row& row, std::span<const Token> ids, Index ahead, Index outputs);
  std::span<const Token> run_batch(Index most_steps);
  void append(Index index, Token token, NewTokens& news);
  void drop_cache(Row& row);
  void retire(Index index);

  // In drafting.cpp.
  Index room_for_guesses() const;
  void draft_or_step(Index room, NewTokens& news);
  void guess(Index count);
  void check_guesses(NewTokens& news);

  Model& model_;
  GenerationOptions options_;
  Capacity capacity_;
  std::vector<Row> rows_;
  std::vector<Index> active_;  // the batch holds the first of these, in order
  Index next_waiting_ = 0;
  Index unfinished_ = 0;
  Index reserved_ = 0;
  Batch batch_;
};

}  // namespace gptkern
