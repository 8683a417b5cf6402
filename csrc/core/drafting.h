// When generation drafts: guesses its next tokens with an int8 copy of the blocks, and checks them
// all in one pass over the real weights. That never changes a token, so the clock may decide.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "core/errors.h"
#include "core/types.h"

namespace gptkern {

// About 97% of guesses are right. More of them at once are wasted as often as they save a check.
constexpr Index kGuesses = 7;
// With more sequences, a step already shares each weight it reads among enough rows.
constexpr Index kDraftedSequences = 4;
// Making the copy takes as long as drafting saves in about this many steps.
constexpr Index kStepsWorthADraft = 64;

enum class Drafting { never, when_faster, always };

inline Drafting drafting_from_environment() {
  const char* value = std::getenv("GPTKERN_DRAFT");  // NOLINT(concurrency-mt-unsafe): under the GIL
  const std::string_view name = value ? value : "";
  require(name.empty() || name == "0" || name == "1", "GPTKERN_DRAFT must be 0, 1 or unset");
  return name.empty() ? Drafting::when_faster : name == "0" ? Drafting::never : Drafting::always;
}

// The time that drafting has saved, counted in plain steps. Where it loses, because guesses miss or
// memory is not the limit, it is tried only as often as a small allowance pays for.
class DraftAccount {
 public:
  bool pays() const { return balance_ >= 0 && rounds_ < kRoundsBetweenPlainSteps; }

  void add_plain_step(double seconds) {
    step_seconds_ = seconds;
    rounds_ = 0;
    add(kAllowance);
  }

  // `steps` is how many tokens the round gave each sequence, on average.
  void add_round(double seconds, double steps) {
    ++rounds_;
    add(steps - seconds / std::max(step_seconds_, 1e-9));
  }

 private:
  static constexpr double kAllowance = 0.05, kMostBalance = 16;
  static constexpr Index kRoundsBetweenPlainSteps = 16;

  // Bounded below too, so that one stall, such as a suspended process, does not end drafting.
  void add(double steps) { balance_ = std::clamp(balance_ + steps, -kMostBalance, kMostBalance); }

  double balance_ = kMostBalance;
  double step_seconds_ = 0;
  Index rounds_ = kRoundsBetweenPlainSteps;  // a plain step comes first, to be timed
};

}  // namespace gptkern
