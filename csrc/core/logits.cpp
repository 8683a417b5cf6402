#include "core/logits.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/errors.h"
#include "core/interrupt.h"

namespace gptkern {
namespace {

// Calls use(head_input) after each pass.
template <class Use>
void run_rows(const Model& model, IdRows rows, bool last_only, const Use& use) {
  model.shape().check_rows(rows);
  for_each_batch(rows, last_only, model.capacity().batch_rows, [&](const Batch& batch) {
    const std::lock_guard lock(model.turn());
    use(model.run(batch).head_input);
  });
}

// For logits that something will be chosen by. Returns where the next ones go.
float* finite_logits(const Model& model, const HeadInput& in, float* out) {
  model.device().logits(in, model.head(), out);
  float* const end = out + in.rows.rows * model.n_outputs();
  // Counted, since a loop that can end early is not vectorised.
  if (std::count_if(out, end, [](float x) { return !std::isfinite(x); }) > 0) throw NotFinite();
  return end;
}

}  // namespace

std::vector<std::span<const Token>> split_rows(std::span<const Token> ids,
                                               std::span<const Index> lengths, Index shortest) {
  std::vector<std::span<const Token>> rows;
  rows.reserve(lengths.size());
  for (const Index length : lengths) {
    require(length >= shortest && length <= std::ssize(ids), "the lengths do not fit the ids");
    rows.push_back(ids.first(length));
    ids = ids.subspan(length);
  }
  require(ids.empty(), "the lengths do not fit the ids");
  return rows;
}

void compute_logits(const Model& model, IdRows rows, bool last_only, float* out) {
  run_rows(model, rows, last_only, [&](const HeadInput& in) {
    if (last_only) {
      out = finite_logits(model, in, out);
    } else {
      model.device().logits(in, model.head(), out);
      out += in.rows.rows * model.n_outputs();
    }
  });
}

void run_sequences(const Model& model, std::span<Sequence* const> sequences, Caching caching,
                   float* out) {
  const Index budget = model.capacity().batch_rows;
  for (Sequence* sequence : sequences) {
    caching == Caching::never ? sequence->drop_cache() : sequence->uncache_last(1);
  }
  for (Batch batch; !sequences.empty(); batch.clear()) {
    for (Sequence* sequence : sequences) {
      if (!batch.has_room(sequence->uncached(), budget)) break;
      const bool cache =
          caching == Caching::always || (caching == Caching::unless_sliding && !sequence->slides());
      batch.add(sequence->uncached_ids(), sequence->next_segment(model, cache));
    }
    const HeadInput in = model.run(batch).head_input;
    if (out) out = finite_logits(model, in, out);
    for (Sequence* sequence : sequences.first(batch.outputs())) sequence->mark_cached();
    sequences = sequences.subspan(batch.outputs());
    if (!sequences.empty()) model.turn().give_way();
  }
}

void run_layers(const Model& model, IdRows rows, Index n_layers) {
  require(n_layers >= 1 && n_layers <= model.shape().n_layers(), "there are not so many layers");
  auto first_layers = std::make_shared<Weights>(model.weights());
  first_layers->layers.resize(n_layers);
  run_rows(model.with_weights(first_layers), rows, false, [](const HeadInput&) {});
}

void project(const Model& model, const float* hidden, Index sequences, Index length, float* out) {
  const Index rows = sequences * length;
  const Index step = model.hooks() ? length : model.capacity().batch_rows;
  for (Index row = 0; row < rows; row += step) {
    const std::lock_guard lock(model.turn());
    const Index count = std::min(step, rows - row);
    const HeadInput in =
        model.run_final_norm(hidden + row * model.shape().emb_dim, count, row / length);
    out = finite_logits(model, in, out);
    check_interrupt();
  }
}

}  // namespace gptkern
