// Chooses a token from one row of logits.
#pragma once

#include "core/sampling.h"
#include "cpu/kernels.h"

namespace gptkern::cpu {

// How many of the largest logits the choice depends on.
Index logits_needed(const Sampling& sampling);

// `scratch` holds kChoiceScratch floats for each of the choices.
Token choose_token(const Kernels& kernels, const float* logits, const Sampling& sampling, Race race,
                   float* scratch);

constexpr Index kChoiceScratch = 4;

}  // namespace gptkern::cpu
