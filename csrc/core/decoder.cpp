#include "core/decoder.h"

#include <algorithm>

#include "core/errors.h"

namespace gptkern {

void check_options(const Model& model, const DecodingOptions& options) {
  const Index vocab_size = model.shape().vocab_size;
  const Sampling& sampling = options.sampling;
  require(model.n_outputs() == vocab_size, "a class head cannot generate");
  require(options.max_new_tokens >= 0, "max_new_tokens is negative");
  require(sampling.choices >= 1 && sampling.choices <= vocab_size && sampling.temperature >= 0 &&
              sampling.top_k >= 0 && sampling.top_p >= 0 && sampling.top_p <= 1,
          "a sampling option is out of range");
}

Decoder::Decoder(Model model, DecodingOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      capacity_(model_.backend().capacity()) {
  check_options(model_, options_);
}

void Decoder::step(Completions completions) {
  Index count = 0, rows = 0, steps = model_.hooks() ? 1 : capacity_.steps_ahead;
  for (const Completion* completion : completions) {
    rows += std::ssize(completion->sequence.uncached());
    if (count > 0 && rows > capacity_.batch_rows) break;
    steps = std::min(steps, cached_steps(*completion));
    ++count;
  }
  completions = completions.first(count);
  if (steps > 1) return run_ahead(completions, steps);
  const auto picks = pick(model_, completions, 1);
  for (Index i = 0; i < count; ++i) accept(*completions[i], picks[i]);
}

Index Decoder::cached_steps(const Completion& completion) const {
  const Sequence& sequence = completion.sequence;
  if (!options_.use_cache || sequence.uncached().size() != 1) return 0;
  return std::min(sequence.room() + 1, options_.max_new_tokens - completion.generated());
}

std::span<const Token> Decoder::pick(const Model& model, Completions completions, Index outputs) {
  fill_batch(completions, outputs, 1);
  const auto [layout, head_input] = model.run(batch_);
  picks_.resize(batch_.outputs);
  model.backend().pick(layout, head_input, model.head(), options_.sampling, picks_.data());
  for (Completion* completion : completions) completion->sequence.mark_cached();
  return picks_;
}

void Decoder::run_ahead(Completions completions, Index steps) {
  fill_batch(completions, 1, steps);
  picks_.resize(steps * batch_.outputs);
  model_.run_ahead(batch_, options_.sampling, steps, picks_.data());
  for (std::size_t i = 0; i < picks_.size(); ++i) {
    Completion& completion = *completions[i % completions.size()];
    if (completion.finish != Finish::not_yet) continue;
    completion.sequence.mark_cached();
    accept(completion, picks_[i]);
  }
}

void Decoder::fill_batch(Completions completions, Index outputs, Index steps) {
  batch_.clear();
  for (Completion* completion : completions) {
    Sequence& sequence = completion->sequence;
    const Index generated = completion->generated() - (outputs - 1);
    // Keys and values are no use after the last step, or once the window has moved.
    const bool used_again = generated + 1 < options_.max_new_tokens && sequence.room() > 0;
    sequence.uncache_last(outputs);
    Segment segment =
        sequence.next_segment(model_.backend(), options_.use_cache && used_again, steps - 1);
    segment.outputs = outputs;
    segment.seed = completion->seed;
    segment.generated = generated;
    batch_.add(sequence.uncached(), segment);
  }
}

void Decoder::accept(Completion& completion, Token token) const {
  if (token == options_.eos) {
    completion.finish = Finish::eos;
    return;
  }
  completion.sequence.append(token);
  if (completion.generated() == options_.max_new_tokens) completion.finish = Finish::length;
}

}  // namespace gptkern
