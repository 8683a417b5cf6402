// Chooses a token from one row of logits.
#pragma once

#include "core/penalties.h"
#include "core/sampling.h"
#include "cpu/executor.h"

namespace gptkern::cpu {

// Rows of logits, with the largest of each panel. The threads that make the logits find those
// peaks, so that the one that chooses can pass over most panels. One with a peak of -inf is never
// read, unless the choice needs every logit.
struct Logits {
  Rows values, peaks;
  Index choices;

  Index panels() const { return ceil_div(choices, kPanelColumns); }
  Index end_of(Index panel) const { return std::min(choices, (panel + 1) * kPanelColumns); }

  // Copies in `count` panels of one row.
  void store(const Kernels& kernels, Index row, Index first_panel, Index count,
             const float* from) const;
  // Lets their process change a row, unless it holds NaN.
  void process(const Kernels& kernels, Index row, const Adjustments& adjustments) const;
};

// How many of the largest logits the choice depends on.
Index logits_needed(const Sampling& sampling);

// `scratch` holds kChoiceScratch floats for each of the choices.
Token choose_token(const Kernels& kernels, const Logits& logits, Index row,
                   const Sampling& sampling, GumbelNoise noise, float* scratch);

constexpr Index kChoiceScratch = 4;

}  // namespace gptkern::cpu
