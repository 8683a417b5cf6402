// Drafting: guesses the next tokens with a rough copy of the weights, and checks them all in one
// pass over the real ones. That never changes a token, so the clock may decide when to do it.
#pragma once

#include <algorithm>

#include "core/decoder.h"

namespace gptkern {

enum class Drafting { never, when_faster, always };

// As GPTKERN_DRAFT says.
Drafting drafting_from_environment();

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

// Serves one set of weights, from one generation to the next. Its callers hold the model's turn.
class Drafter {
 public:
  // Stands in for decoder.step(completions).
  void step(Decoder& decoder, Completions completions, Drafting drafting);

 private:
  bool ready(const Model& model, Index steps_to_come);
  Index round(Decoder& decoder, Completions completions, Index guesses) const;

  Shared<Weights> rough_;
  bool tried_to_copy_ = false;
  Index undrafted_steps_ = 0;
  DraftAccount account_;
};

}  // namespace gptkern
