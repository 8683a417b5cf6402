#include "core/drafter.h"

#include <chrono>
#include <cstdlib>
#include <string_view>

#include "core/errors.h"

namespace gptkern {
namespace {

// About 97% of guesses are right. More of them at once are wasted as often as they save a check.
constexpr Index kGuesses = 7;
// With more sequences, a step already shares each weight it reads among enough rows.
constexpr Index kDraftedSequences = 4;
// Making the copy takes as long as drafting saves in about this many steps.
constexpr Index kStepsWorthACopy = 64;

// How many guesses every completion could take after its last token.
Index room_for_guesses(const Decoder& decoder, Completions completions) {
  // The user's functions must see no guess.
  if (decoder.model().hooks() || decoder.options().process) return 0;
  if (std::ssize(completions) > kDraftedSequences) return 0;
  Index steps = decoder.model().shape().context_length;
  for (const Completion* one : completions) steps = std::min(steps, decoder.cached_steps(*one));
  return steps - 1;
}

// Appends `count` guesses to each. The rough copy reads the real keys and values, and adds rough
// ones that the check overwrites.
void guess(Decoder& decoder, const Model& rough, Completions completions, Index count) {
  for (Index i = 0; i < count; ++i) {
    const Pick* pick = decoder.pick(rough, completions, 1, false).data();
    // Wrong guesses may lead to where no token can be picked. Any id will do there.
    for (Completion* completion : completions)
      completion->sequence.append(std::max(pick++->token, 0));
  }
}

}  // namespace

Drafting drafting_from_environment() {
  const char* value = std::getenv("GPTKERN_DRAFT");  // NOLINT(concurrency-mt-unsafe): under the GIL
  const std::string_view name = value ? value : "";
  require(name.empty() || name == "0" || name == "1", "GPTKERN_DRAFT must be 0, 1 or unset");
  return name.empty() ? Drafting::when_faster : name == "0" ? Drafting::never : Drafting::always;
}

void Drafter::step(Decoder& decoder, Completions completions, Drafting drafting) {
  const bool always = drafting == Drafting::always;
  const Index room = drafting == Drafting::never ? 0 : room_for_guesses(decoder, completions);
  if (room <= 0 || !ready(decoder.model(), always ? kStepsWorthACopy : room)) {
    return decoder.step(completions);
  }
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [start] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  if (!always && !account_.pays()) {
    decoder.step(completions);
    return account_.add_plain_step(seconds());
  }
  // Equal rounds, so that the last is not a check of next to nothing.
  const Index tokens = round(decoder, completions, room / (room / (kGuesses + 1) + 1));
  if (!always) account_.add_round(seconds(), double(tokens) / double(completions.size()));
}

// The copy is made once the steps that could have used it, and those to come, are worth its making.
bool Drafter::ready(const Model& model, Index steps_to_come) {
  if (!tried_to_copy_ && ++undrafted_steps_ + steps_to_come >= kStepsWorthACopy) {
    try {
      rough_ = model.device().rough_copy(model.weights());
    } catch (const std::bad_alloc&) {
      // Generation needs no draft.
    }
    tried_to_copy_ = true;
  }
  return rough_ != nullptr;
}

// Returns how many tokens it gave in all.
Index Drafter::round(Decoder& decoder, Completions completions, Index guesses) const {
  std::vector<Index> lengths;
  lengths.reserve(completions.size());
  for (const Completion* completion : completions) lengths.push_back(completion->sequence.size());
  const DecodingOptions& options = decoder.options();
  std::span<const Pick> picks;
  try {
    guess(decoder, decoder.model().with_weights(rough_), completions, guesses);
    picks = decoder.pick(decoder.model(), completions, guesses + 1, options.logprobs);
  } catch (...) {
    // No guess, and no rough key, may stay.
    for (std::size_t i = 0; i < completions.size(); ++i) {
      completions[i]->sequence.truncate(lengths[i]);
      completions[i]->sequence.uncache_last(1);
    }
    throw;
  }

  // Each pick is what a plain step would give, as long as the guesses before it were right.
  Index tokens = 0;
  std::vector<Pick> last_picks;
  for (std::size_t i = 0; i < completions.size(); ++i, picks = picks.subspan(guesses + 1)) {
    Completion& completion = *completions[i];
    const auto guessed = completion.sequence.ids_from(lengths[i]);
    Index right = 0;
    for (; right < guesses && guessed[right] == picks[right].token &&
           !options.ends_at(guessed[right]);
         ++right) {
      if (options.logprobs) completion.logprobs.push_back(picks[right].logprob);
    }
    completion.sequence.truncate(lengths[i] + right);
    last_picks.push_back(picks[right]);
    tokens += right + 1;
  }
  // Only now that no wrong guess is left, since this may throw.
  for (std::size_t i = 0; i < completions.size(); ++i) {
    Sequence& sequence = completions[i]->sequence;
    if (last_picks[i].token < 0 && sequence.size() > lengths[i]) {
      sequence.uncache_last(1);  // the caller may stop before it; if not, the next step throws
    } else {
      accept(*completions[i], last_picks[i], options);
    }
  }
  return tokens;
}

}  // namespace gptkern
