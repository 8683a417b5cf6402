#include "core/generation.h"

#include <algorithm>
#include <mutex>

#include "core/errors.h"

namespace gptkern {

Generation::Generation(const Model& model, std::vector<Sequence> prompts,
                       std::span<const std::uint64_t> seeds, const DecodingOptions& options,
                       Step step)
    : decoder_(model, options), step_(std::move(step)) {
  require(seeds.size() == prompts.size(), "there is not one seed for each prompt");
  const Finish finish = options.max_new_tokens > 0 ? Finish::not_yet : Finish::length;
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    const Index length = prompts[i].size();
    const auto seen = prompts[i].ids().last(std::min(length, model.shape().context_length));
    const std::uint64_t seed = seed_after(seen, seeds[i]);
    completions_.push_back({std::move(prompts[i]), length, seed, finish});
  }
  retire_finished();
}

bool Generation::done() {
  const std::lock_guard lock(model().turn());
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
    for (const Token token : active_[i]->new_ids().subspan(before[i])) {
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
Index Generation::positions_needed(const Completion& completion) const {
  const DecodingOptions& options = decoder_.options();
  if (!options.use_cache || options.max_new_tokens == 1) return 0;
  const Index context_length = model().shape().context_length;
  const Index fed_back = std::min(options.max_new_tokens - 1, context_length);
  return std::min(completion.prompt_length + fed_back, context_length);
}

void Generation::admit() {
  const Capacity capacity = model().backend().capacity();
  Index positions = 0;
  for (const Completion* completion : active_) positions += positions_needed(*completion);
  for (; next_waiting_ < std::ssize(completions_); ++next_waiting_) {
    Completion& completion = completions_[next_waiting_];
    if (completion.finish != Finish::not_yet) continue;
    positions += positions_needed(completion);
    const bool full = std::ssize(active_) == capacity.sequences || positions > capacity.positions;
    if (full && !active_.empty()) break;
    active_.push_back(&completion);
  }
}

void Generation::retire_finished() {
  const auto finished = [](const Completion* one) { return one->finish != Finish::not_yet; };
  for (Completion* completion : active_) {
    if (finished(completion)) completion->sequence.drop_cache();
  }
  std::erase_if(active_, finished);
  while (next_waiting_ < std::ssize(completions_) && finished(&completions_[next_waiting_])) {
    ++next_waiting_;
  }
}

}  // namespace gptkern
