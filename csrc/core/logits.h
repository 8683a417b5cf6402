// Passes over whole rows of ids, which keep no keys or values.
#pragma once

#include <span>
#include <vector>

#include "core/model.h"

namespace gptkern {

using IdRows = std::span<const std::span<const Token>>;

// Cuts ids that lie end to end into rows of at least `shortest` ids.
std::vector<std::span<const Token>> split_rows(std::span<const Token> ids,
                                               std::span<const Index> lengths, Index shortest = 1);

// `out` has a row of n_outputs() for each id or, with `last_only`, for each of `rows`.
void compute_logits(const Model& model, IdRows rows, bool last_only, float* out);

// Runs the first `n_layers` layers and no head, for the sake of the model's hooks.
void run_layers(const Model& model, IdRows rows, Index n_layers);

// The final norm and the head alone, on `sequences` x `length` rows of the residual stream.
void project(const Model& model, const float* hidden, Index sequences, Index length, float* out);

}  // namespace gptkern
