#include "core/penalties.h"

#include <cmath>

#include "core/errors.h"

namespace gptkern {

Penaliser::Penaliser(Penalties penalties, std::vector<Token> end_ids, Index choices)
    : penalties_(std::move(penalties)), end_ids_(std::move(end_ids)), choices_(choices) {
  const auto usable = [](const auto& id_and_bias) { return id_and_bias.second < INFINITY; };
  require(penalties_.repetition_penalty > 0 && penalties_.repetition_penalty < INFINITY &&
              penalties_.no_repeat_ngram_size >= 0 &&
              std::ranges::all_of(penalties_.logit_bias, usable),
          "a penalty is out of range");
}

bool Penaliser::applies(Index generated) const {
  return !penalties_.logit_bias.empty() || penalties_.repetition_penalty != 1 ||
         penalties_.no_repeat_ngram_size > 0 ||
         (!end_ids_.empty() && generated < penalties_.min_new_tokens);
}

void Penaliser::add_row(const History& ids, Index size, Index generated, Adjustments& out) {
  const Index first = std::ssize(out.all);
  if (!applies(generated)) return out.ends.push_back(first);
  // Taken out of the member, so that an exception cannot leave it half filled.
  std::vector<Index> place_of_id = std::move(place_of_id_);
  place_of_id.resize(choices_, -1);
  const auto set = [&](Token id, float Adjustment::* field, float value) {
    if (id < 0 || id >= choices_) return;
    if (place_of_id[id] < 0) {
      place_of_id[id] = std::ssize(out.all);
      out.all.push_back({id});
    }
    out.all[place_of_id[id]].*field = value;
  };

  if (const float penalty = penalties_.repetition_penalty; penalty != 1) {
    for (const Token id : ids.followers(size, 0)) set(id, &Adjustment::penalty, penalty);
  }
  for (const auto& [id, bias] : penalties_.logit_bias) set(id, &Adjustment::bias, bias);
  if (const Index n = penalties_.no_repeat_ngram_size; n > 0) {
    for (const Token id : ids.followers(size, n - 1)) set(id, &Adjustment::bias, kBanned);
  }
  if (generated < penalties_.min_new_tokens) {
    for (const Token id : end_ids_) set(id, &Adjustment::bias, kBanned);
  }

  const auto row = std::span(out.all).subspan(first);
  for (const Adjustment& adjustment : row) place_of_id[adjustment.id] = -1;
  place_of_id_ = std::move(place_of_id);
  // The ids that have come before are most of a long row, and are in order already.
  const auto rest = std::ranges::is_sorted_until(row, {}, &Adjustment::id);
  std::ranges::sort(rest, row.end(), {}, &Adjustment::id);
  std::ranges::inplace_merge(row, rest, {}, &Adjustment::id);
  out.ends.push_back(std::ssize(out.all));
}

}  // namespace gptkern
