#include "core/generation.h"

#include <algorithm>
#include <mutex>

#include "core/errors.h"
#include "core/logits.h"

namespace gptkern {

Generation::Generation(const Model& model, std::vector<Sequence> prompts,
                       std::span<const std::uint64_t> seeds, const DecodingOptions& options,
                       Step step)
    : decoder_(model, options), step_(std::move(step)), prompts_(std::move(prompts)) {
  require(seeds.size() == prompts_.size(), "there is not one seed for each prompt");
  const Index context_length = model.shape().context_length;
  const Finish finish = options.max_new_tokens > 0 ? Finish::not_yet : Finish::length;
  const std::lock_guard lock(model.turn());
  for (std::size_t i = 0; i < prompts_.size(); ++i) {
    if (!options.use_cache) prompts_[i].drop_cache();
    const auto seen = prompts_[i].ids_from(std::max<Index>(prompts_[i].size() - context_length, 0));
    const std::uint64_t seed = seed_after(seen, seeds[i]);
    for (Index sample = 0; sample < options.per_prompt; ++sample) {
      // Its sequence comes from the prompt's when it starts.
      completions_.push_back({Sequence(1, 1), 0, seed_of_sample(seed, sample), finish});
    }
  }
  retire_finished();
}

bool Generation::done() const {
  return active_.empty() && next_waiting_ == std::ssize(completions_);
}

Generation::NewTokens Generation::advance() {
  const std::lock_guard lock(model().turn());
  admit();
  if (active_.empty()) return {};
  std::vector<Index> before(active_.size());
  std::ranges::transform(active_, before.begin(), &Completion::generated);
  step_(decoder_, active_);
  NewTokens news;
  for (std::size_t i = 0; i < active_.size(); ++i) {
    for (const Token token : active_[i]->new_ids(before[i])) {
      news.emplace_back(active_[i] - completions_.data(), token);
    }
  }
  retire_finished();
  return news;
}

void Generation::stop(Index index) {
  require(index >= 0 && index < std::ssize(completions_), "there is no such completion");
  const std::lock_guard lock(model().turn());
  completions_[index].finish = Finish::stop;
  retire_finished();
}

// The most that its pages will hold.
Index Generation::positions_needed(Index prompt_length) const {
  const DecodingOptions& options = decoder_.options();
  if (!options.use_cache || (options.max_new_tokens == 1 && options.per_prompt == 1)) return 0;
  const Index context_length = model().shape().context_length;
  const Index fed_back = std::min(options.max_new_tokens - 1, context_length);
  return std::min(prompt_length + fed_back, context_length);
}

// The waiting completions before this one have room to start.
Index Generation::end_of_admission() const {
  const Capacity capacity = model().capacity();
  Index sequences = std::ssize(active_), positions = 0, end = next_waiting_;
  for (const Completion* completion : active_)
    positions += positions_needed(completion->prompt_length);
  for (; end < std::ssize(completions_); ++end) {
    if (completions_[end].finish != Finish::not_yet) continue;
    positions += positions_needed(prompts_[end / decoder_.options().per_prompt].size());
    if (sequences > 0 && (sequences >= capacity.sequences || positions > capacity.positions)) break;
    ++sequences;
  }
  return end;
}

void Generation::admit() {
  const DecodingOptions& options = decoder_.options();
  const Index n = options.per_prompt, end = end_of_admission();
  // A prompt with several completions is read once, and each runs only its last id again.
  std::vector<Sequence*> shared;
  for (Index i = next_waiting_; i < end && n > 1 && options.use_cache; ++i) {
    if (i % n == 0) shared.push_back(&prompts_[i / n]);
  }
  run_sequences(model(), shared, Caching::always, nullptr);
  for (; next_waiting_ < end; ++next_waiting_) {
    Completion& completion = completions_[next_waiting_];
    if (completion.finish != Finish::not_yet) continue;
    Sequence& prompt = prompts_[next_waiting_ / n];
    completion.sequence = next_waiting_ % n == n - 1 ? std::move(prompt) : Sequence(prompt);
    completion.prompt_length = completion.sequence.size();
    completion.sequence.uncache_last(1);
    active_.push_back(&completion);
  }
}

void Generation::retire_finished() {
  const auto finished = [](const Completion* one) { return one->finish != Finish::not_yet; };
  for (Completion* completion : active_) {
    if (finished(completion) && !decoder_.options().keep_cache) completion->sequence.drop_cache();
  }
  std::erase_if(active_, finished);
  while (next_waiting_ < std::ssize(completions_) && finished(&completions_[next_waiting_])) {
    ++next_waiting_;
  }
}

}  // namespace gptkern
