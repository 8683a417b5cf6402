// The gradients of a model's activations: training's backward pass, on inference's weights.
#pragma once

#include <optional>
#include <span>
#include <utility>

#include "core/model.h"

namespace gptkern {

using SiteOfLayer = std::pair<HookSite, Index>;

// Shows `readers` the gradient of sum(d_logits * logits) at each site that they watch. `d_logits`
// is in host memory, and has a row for each of the last ids.
//
// Returns the last site that one of the model's hooks changed. What was shown of earlier sites is
// then wrong, since hooks are not differentiated.
std::optional<SiteOfLayer> show_gradients(const Model& model, std::span<const Token> ids,
                                          const Matrix& d_logits, const Hooks& readers);

}  // namespace gptkern
