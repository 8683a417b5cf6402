#include "core/decoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/errors.h"

namespace gptkern {

void check_options(const Model& model, const DecodingOptions& options) {
  const Index vocab_size = model.shape().vocab_size;
  const Sampling& sampling = options.sampling;
  require(model.n_outputs() == vocab_size, "a class head cannot generate");
  require(options.max_new_tokens >= 0, "max_new_tokens is negative");
  require(options.per_prompt >= 1 && options.per_prompt <= 1 << 20, "n is out of range");
  require(sampling.choices >= 1 && sampling.choices <= vocab_size && sampling.temperature >= 0 &&
              sampling.top_k >= 0 && sampling.top_p >= 0 && sampling.top_p <= 1 &&
              sampling.min_p >= 0 && sampling.min_p <= 1,
          "a sampling option is out of range");
}

bool run_process(const DecodingOptions& options, const History& ids, std::span<float> logits) {
  options.process(ids, logits);
  int nans = 0, left = 0;  // counted, since a loop that can end early is not vectorised
  for (const float logit : logits) {
    nans += std::isnan(logit);
    left += logit > kBanned;
  }
  require(nans == 0, "process returned NaN; to ban a token, give it -inf");
  return left > 0;
}

void accept(Completion& completion, const Pick& pick, const DecodingOptions& options) {
  require(pick.token != kNoToken, kEveryTokenBanned);
  if (pick.token == kNanPick) throw NotFinite();
  if (options.ends_at(pick.token)) {
    completion.finish = Finish::eos;
    return;
  }
  completion.sequence.append(pick.token);
  if (options.logprobs) completion.logprobs.push_back(pick.logprob);
  if (completion.generated() == options.max_new_tokens) completion.finish = Finish::length;
}

Decoder::Decoder(Model model, DecodingOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      capacity_(model_.capacity()),
      penaliser_(options_.penalties, options_.end_ids, options_.sampling.choices) {
  check_options(model_, options_);
}

void Decoder::step(Completions completions) {
  const bool needs_host = model_.hooks() || options_.logprobs || options_.process;
  Index count = 0, rows = 0, steps = needs_host ? 1 : capacity_.steps_ahead;
  for (const Completion* completion : completions) {
    rows += completion->sequence.uncached();
    if (count > 0 && rows > capacity_.batch_rows) break;
    steps = std::min(steps,
                     penaliser_.applies(completion->generated()) ? 1 : cached_steps(*completion));
    ++count;
  }
  completions = completions.first(count);
  if (steps > 1) return run_ahead(completions, steps);
  const auto picks = pick(model_, completions, 1, options_.logprobs);
  for (Index i = 0; i < count; ++i) accept(*completions[i], picks[i], options_);
}

Index Decoder::cached_steps(const Completion& completion) const {
  const Sequence& sequence = completion.sequence;
  if (!options_.use_cache || sequence.uncached() != 1) return 0;
  return std::min(sequence.room() + 1, options_.max_new_tokens - completion.generated());
}

std::span<const Pick> Decoder::pick(const Model& model, Completions completions, Index outputs,
                                    bool logprobs) {
  fill_batch(completions, outputs, 1);
  adjustments_.clear();
  for (const Completion* completion : completions) {
    const History& ids = completion->sequence.history();
    for (Index later = outputs - 1; later >= 0; --later) {
      penaliser_.add_row(ids, ids.size() - later, completion->generated() - later, adjustments_);
    }
  }
  if (options_.process) {  // so there are no drafts, and a row for each completion
    adjustments_.process = [this, completions](Index row, std::span<float> logits) {
      const History& ids = completions[row]->sequence.history();
      require(run_process(options_, ids, logits), kProcessLeftNothing);
    };
  }
  const auto [layout, head_input] = model.run(batch_);
  const Index count = batch_.outputs();
  tokens_.resize(count);
  model.device().pick(layout, head_input, model.head(), adjustments_, options_.sampling,
                      tokens_.data());
  std::vector<TokenScore> scores(count);
  if (logprobs) {
    std::vector<int> rows(count);
    std::iota(rows.begin(), rows.end(), 0);
    std::vector<Token> targets = tokens_;
    std::ranges::replace(targets, kNanPick, 0);
    model.device().score(head_input, model.head(), rows, targets.data(), nullptr, scores.data());
  }
  picks_.clear();
  for (Index row = 0; row < count; ++row) {
    // A process may lift a ban.
    const bool banned = !options_.process && adjustments_.bans(row, tokens_[row]);
    picks_.push_back({banned ? kNoToken : tokens_[row], scores[row].logprob});
  }
  for (Completion* completion : completions) completion->sequence.mark_cached();
  return picks_;
}

void Decoder::run_ahead(Completions completions, Index steps) {
  fill_batch(completions, 1, steps);
  tokens_.resize(steps * batch_.outputs());
  model_.run_ahead(batch_, options_.sampling, steps, tokens_.data());
  for (std::size_t i = 0; i < tokens_.size(); ++i) {
    Completion& completion = *completions[i % completions.size()];
    if (completion.finish != Finish::not_yet) continue;
    completion.sequence.mark_cached();
    accept(completion, {tokens_[i]}, options_);
  }
}

void Decoder::fill_batch(Completions completions, Index outputs, Index steps) {
  batch_.clear();
  for (Completion* completion : completions) {
    Sequence& sequence = completion->sequence;
    const Index generated = completion->generated() - (outputs - 1);
    // Keys and values are no use after the last step, or once the window has moved.
    const bool goes_on = generated + 1 < options_.max_new_tokens || options_.keep_cache;
    const bool used_again = goes_on && sequence.room() > 0;
    sequence.uncache_last(outputs);
    Segment segment = sequence.next_segment(model_, options_.use_cache && used_again, steps - 1);
    segment.outputs = outputs;
    segment.seed = completion->seed;
    segment.generated = generated;
    batch_.add(sequence.uncached_ids(), segment);
  }
}

}  // namespace gptkern
