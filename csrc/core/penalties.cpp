#include "core/penalties.h"

#include <cmath>

#include "core/errors.h"

namespace gptkern {

Penaliser::Penaliser(Penalties penalties, std::optional<Token> eos, Index choices)
    : penalties_(std::move(penalties)), eos_(eos), choices_(choices) {
  const auto usable = [](const Adjustment& one) { return one.bias < INFINITY; };
  require(penalties_.repetition_penalty > 0 && penalties_.repetition_penalty < INFINITY &&
              penalties_.no_repeat_ngram_size >= 0 &&
              std::ranges::all_of(penalties_.logit_bias, usable),
          "a penalty is out of range");
}

bool Penaliser::applies(Index generated) const {
  return !penalties_.logit_bias.empty() || penalties_.repetition_penalty != 1 ||
         penalties_.no_repeat_ngram_size > 0 || (eos_ && generated < penalties_.min_new_tokens);
}

void Penaliser::add_row(std::span<const Token> ids, Index generated, Adjustments& out) {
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

  for (const Adjustment& given : penalties_.logit_bias)
    set(given.id, &Adjustment::bias, given.bias);
  if (penalties_.repetition_penalty != 1) {
    for (const Token id : ids) set(id, &Adjustment::penalty, penalties_.repetition_penalty);
  }
  // Wherever the last n - 1 ids have come before, the id that followed them there is banned.
  const Index stem = penalties_.no_repeat_ngram_size - 1;
  for (Index end = stem; stem >= 0 && end < std::ssize(ids); ++end) {
    if (std::ranges::equal(ids.subspan(end - stem, stem), ids.last(stem))) {
      set(ids[end], &Adjustment::bias, kBanned);
    }
  }
  if (eos_ && generated < penalties_.min_new_tokens) set(*eos_, &Adjustment::bias, kBanned);

  const auto row = std::span(out.all).subspan(first);
  for (const Adjustment& adjustment : row) place_of_id[adjustment.id] = -1;
  place_of_id_ = std::move(place_of_id);
  std::ranges::sort(row, {}, &Adjustment::id);
  out.ends.push_back(std::ssize(out.all));
}

}  // namespace gptkern
