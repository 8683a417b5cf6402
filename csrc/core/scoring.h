// Scoring: how likely the model finds each token of a text.
#pragma once

#include <span>
#include <vector>

#include "core/model.h"

namespace gptkern {

// Feeds ids[start, start + length) and scores its last `scored` predictions.
struct Window {
  Index start, length, scored;
};

// Returns every window's scores, end to end. `marked` is null, or has a flag for each output.
std::vector<TokenScore> score_windows(const Model& model, std::span<const Token> ids,
                                      std::span<const Window> windows, const bool* marked);

}  // namespace gptkern
