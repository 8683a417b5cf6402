// Beam search, as transformers does it with early_stopping=False.
#pragma once

#include <vector>

#include "core/decoder.h"

namespace gptkern {

// Returns each prompt's best options.per_prompt completions, best first. A completion's score is
// the sum of its log-probabilities, after any penalties, over its length to the `length_penalty`.
std::vector<Completion> search_beams(const Model& model, std::vector<Sequence> prompts,
                                     const DecodingOptions& options, Index width,
                                     float length_penalty);

}  // namespace gptkern
