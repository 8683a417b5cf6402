// The options that change logits before a token is picked: biases, penalties and bans.
//
// They touch few ids, so a row's changes are a short list, and the other logits need not be known.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "core/history.h"

namespace gptkern {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

// What happens to one logit. A larger logit never gives a smaller result.
struct Adjustment {
  Token id;
  float bias = 0;  // or kBanned
  float penalty = 1;

  constexpr float apply(float logit) const {
    if (bias == kBanned) return kBanned;
    const float biased = logit + bias;
    return biased < 0 ? biased * penalty : biased / penalty;
  }
};

// Those of many rows, end to end, each row's by rising id.
struct Adjustments {
  std::vector<Adjustment> all;
  std::vector<Index> ends;  // of each row
  // Empty, or changes a whole row after those, on the calling thread. Only the CPU takes one.
  std::function<void(Index row, std::span<float> logits)> process;

  std::span<const Adjustment> of_row(Index row) const {
    if (all.empty()) return {};
    return {all.begin() + (row == 0 ? 0 : ends[row - 1]), all.begin() + ends[row]};
  }

  // Only those of `count` ids from `first`.
  std::span<const Adjustment> of_row(Index row, Index first, Index count) const {
    const auto changes = of_row(row);
    return {std::ranges::lower_bound(changes, first, {}, &Adjustment::id),
            std::ranges::lower_bound(changes, first + count, {}, &Adjustment::id)};
  }

  bool bans(Index row, Token id) const {
    const auto found = of_row(row, id, 1);
    return !found.empty() && found.front().bias == kBanned;
  }

  void clear() {
    all.clear();
    ends.clear();
  }
};

// Each is named and defined as in transformers.
struct Penalties {
  std::vector<std::pair<Token, float>> logit_bias;
  float repetition_penalty = 1;
  Index no_repeat_ngram_size = 0;
  Index min_new_tokens = 0;
};

class Penaliser {
 public:
  // Ids from `choices` on are never picked, and are left alone.
  Penaliser(Penalties penalties, std::vector<Token> end_ids, Index choices);

  // Whether any logit may change, now or later, once `generated` tokens are new.
  bool applies(Index generated) const;
  // Adds the row for the token that follows the first `size` ids, the last `generated` of which are
  // new.
  void add_row(const History& ids, Index size, Index generated, Adjustments& out);

 private:
  Penalties penalties_;
  std::vector<Token> end_ids_;
  Index choices_;
  std::vector<Index> place_of_id_;  // in `out.all`, while a row is built; otherwise -1
};

}  // namespace gptkern
