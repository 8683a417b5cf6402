// Forward passes that end in whole rows of logits.
#pragma once

#include <span>
#include <vector>

#include "core/model.h"
#include "core/sequence.h"

namespace gptkern {

// Cuts ids that lie end to end into rows of at least `shortest` ids.
std::vector<std::span<const Token>> split_rows(std::span<const Token> ids,
                                               std::span<const Index> lengths, Index shortest = 1);

// `out` has a row of n_outputs() for each id or, with `last_only`, for each of `rows`.
void compute_logits(const Model& model, IdRows rows, bool last_only, float* out);

// `always` is for forks that run the last id again, which even a sliding window's cache serves.
enum class Caching { never, unless_sliding, always };

// Runs what is uncached of each sequence, and at least its last id. `out` gets the logits after
// each, unless it is null. The caller holds the model's turn, which others get between the
// passes.
void run_sequences(const Model& model, std::span<Sequence* const> sequences, Caching caching,
                   float* out);

// Runs the first `n_layers` layers and no head, for the sake of the model's hooks.
void run_layers(const Model& model, IdRows rows, Index n_layers);

// The final norm and the head alone, on `sequences` x `length` rows of the residual stream.
void project(const Model& model, const float* hidden, Index sequences, Index length, float* out);

}  // namespace gptkern
