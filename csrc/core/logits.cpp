#include "core/logits.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/errors.h"

namespace gptkern {
namespace {

// Calls use(head_input) after each pass.
template <class Use>
void run_rows(const Model& model, IdRows rows, bool last_only, const Use& use) {
  for (const auto row : rows) {
    require(std::ssize(row) <= model.shape().context_length, "a row is longer than the context");
    model.check_ids(row);
  }
  const std::lock_guard lock(model.turn());
  const Index budget = model.backend().capacity().batch_rows;
  Batch batch;
  for (auto row = rows.begin(); row != rows.end(); batch.clear()) {
    for (; row != rows.end() && batch.has_room(std::ssize(*row), budget); ++row) {
      batch.add(*row, {.outputs = last_only ? 1 : std::ssize(*row)});
    }
    use(model.run(batch).head_input);
  }
}

// For logits that something will be chosen by. Returns where the next ones go.
float* finite_logits(const Model& model, const HeadInput& in, float* out) {
  model.backend().logits(in, model.head(), out);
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
      model.backend().logits(in, model.head(), out);
      out += in.rows.rows * model.n_outputs();
    }
  });
}

void run_sequences(const Model& model, std::span<Sequence* const> sequences, Caching caching,
                   float* out) {
  Backend& backend = model.backend();
  const Index budget = backend.capacity().batch_rows;
  for (Sequence* sequence : sequences) {
    caching == Caching::never ? sequence->drop_cache() : sequence->uncache_last(1);
  }
  for (Batch batch; !sequences.empty(); batch.clear()) {
    for (Sequence* sequence : sequences) {
      if (!batch.has_room(sequence->uncached(), budget)) break;
      const bool cache =
          caching == Caching::always || (caching == Caching::unless_sliding && !sequence->slides());
      batch.add(sequence->uncached_ids(), sequence->next_segment(backend, cache));
    }
    const HeadInput in = model.run(batch).head_input;
    if (out) out = finite_logits(model, in, out);
    for (Sequence* sequence : sequences.first(batch.outputs)) sequence->mark_cached();
    sequences = sequences.subspan(batch.outputs);
  }
}

void run_layers(const Model& model, IdRows rows, Index n_layers) {
  require(n_layers >= 1 && n_layers <= model.shape().n_layers(), "there are not so many layers");
  auto first_layers = std::make_shared<Weights>(model.weights());
  first_layers->layers.resize(n_layers);
  run_rows(model.with_weights(first_layers), rows, false, [](const HeadInput&) {});
}

void project(const Model& model, const float* hidden, Index sequences, Index length, float* out) {
  const std::lock_guard lock(model.turn());
  Backend& backend = model.backend();
  const Index rows = sequences * length;
  const Index step = model.hooks() ? length : backend.capacity().batch_rows;
  for (Index row = 0; row < rows; row += step) {
    const Index count = std::min(step, rows - row);
    const Activations x = model.workspace().at(Workspace::Kind::residual, 0, count);
    backend.write(hidden + row * x.columns, x);
    const Batch batch{.tokens = {}, .segments = {{.rows = count}}};
    const PassHooks hook(model.hooks(), backend, batch);
    out = finite_logits(model, hook.final_norm(x, model.head(), model.workspace()), out);
    check_interrupt();
  }
}

}  // namespace gptkern
