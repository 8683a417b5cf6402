#include "core/beams.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <mutex>

#include "core/errors.h"
#include "core/logits.h"

namespace gptkern {
namespace {

struct Beam {
  Completion completion;
  double score = 0;
};

// A beam with one more token.
struct Candidate {
  float score;
  Index beam;
  Token token;
  float logprob;  // the model's own
};

// The search from one prompt.
class Search {
 public:
  Search(Sequence prompt, const DecodingOptions& options, Index width, float length_penalty)
      : options_(options), width_(width), length_penalty_(length_penalty) {
    const Index length = prompt.size();
    running_.push_back({{std::move(prompt), length}});
  }

  std::span<Beam> running() { return running_; }
  std::span<Beam> finished() { return finished_; }

  // `logprobs` has a row for each running beam.
  void step(const float* logprobs, Index stride, Penaliser& penaliser) {
    const Index length = running_.front().completion.generated() + 1;
    const double divisor = std::pow(static_cast<double>(length), double{length_penalty_});
    const std::vector<Candidate> candidates = best_candidates(logprobs, stride, penaliser);
    std::vector<Beam> next;
    for (Index rank = 0; rank < std::ssize(candidates); ++rank) {
      const Candidate& candidate = candidates[rank];
      // Those past the width are there only to stand in for ones that end.
      const bool ends = options_.ends_at(candidate.token) || length == options_.max_new_tokens;
      if (ends ? rank >= width_ : std::ssize(next) == width_) continue;
      Beam beam{running_[candidate.beam].completion, candidate.score};
      accept(beam.completion, {candidate.token, candidate.logprob}, options_);
      if (ends) {
        beam.completion.sequence.drop_cache();
        beam.score /= divisor;
      }
      (ends ? finished_ : next).push_back(std::move(beam));
    }
    std::ranges::stable_sort(finished_, std::greater{}, &Beam::score);
    if (std::ssize(finished_) > width_)
      finished_.erase(finished_.begin() + width_, finished_.end());
    running_ = std::move(next);
    // It gives up once the best running beam, were it to end here, would beat no finished one.
    if (std::ssize(finished_) == width_ && !running_.empty() &&
        running_.front().score / divisor <= finished_.back().score) {
      running_.clear();
    }
  }

 private:
  // Best first, and so many that the width is left even if each beam has every end id among them.
  std::vector<Candidate> best_candidates(const float* logprobs, Index stride,
                                         Penaliser& penaliser) const {
    const Index wanted = (1 + std::ssize(options_.end_ids)) * width_;
    std::vector<Candidate> best;
    float floor = kBanned;
    Adjustments adjustments;
    std::vector<float> values;
    bool process_had_a_choice = false;
    for (Index beam = 0; beam < std::ssize(running_); ++beam, logprobs += stride) {
      const Completion& completion = running_[beam].completion;
      const History& ids = completion.sequence.history();
      penaliser.add_row(ids, ids.size(), completion.generated(), adjustments);
      values.assign(logprobs, logprobs + options_.sampling.choices);
      for (const Adjustment& one : adjustments.of_row(beam)) {
        values[one.id] = one.apply(values[one.id]);
      }
      if (options_.process) {
        process_had_a_choice |= std::ranges::any_of(values, [](float x) { return x > kBanned; });
        if (!run_process(options_, ids, values)) continue;
        require(std::ranges::count(values, -kBanned) == 0,
                "process returned +inf, by which beams cannot be ranked; to force a token, give "
                "the others -inf");
      }
      const auto so_far = static_cast<float>(running_[beam].score);
      for (Token token = 0; token < options_.sampling.choices; ++token) {
        const float score = so_far + values[token];
        if (!(score > floor)) continue;
        best.insert(std::ranges::upper_bound(best, score, std::greater{}, &Candidate::score),
                    {score, beam, token, logprobs[token]});
        if (std::ssize(best) > wanted) best.pop_back();
        if (std::ssize(best) == wanted) floor = best.back().score;
      }
    }
    require(!best.empty() || !process_had_a_choice, kProcessLeftNothing);
    return best;
  }

  const DecodingOptions& options_;
  Index width_;
  float length_penalty_;
  std::vector<Beam> running_, finished_;  // each best first
};

void log_softmax(std::span<float> row) {
  const float peak = std::ranges::max(row);
  double sum = 0;
  for (const float logit : row) sum += std::exp(logit - peak);
  const auto log_sum = static_cast<float>(std::log(sum));
  for (float& logit : row) logit = logit - peak - log_sum;
}

// Runs them side by side to their ends.
void run_searches(const Model& model, std::span<Search> searches, const DecodingOptions& options,
                  Penaliser& penaliser) {
  const Index width = model.n_outputs();
  std::vector<float> logprobs;
  for (std::vector<Sequence*> sequences;; sequences.clear()) {
    const std::lock_guard lock(model.turn());
    for (Search& search : searches) {
      for (Beam& beam : search.running()) sequences.push_back(&beam.completion.sequence);
    }
    if (sequences.empty()) return;
    logprobs.resize(sequences.size() * width);
    run_sequences(model, sequences, options.use_cache ? Caching::unless_sliding : Caching::never,
                  logprobs.data());
    float* rows = logprobs.data();
    for (Search& search : searches) {
      const Index count = std::ssize(search.running());
      for (Index row = 0; row < count; ++row) log_softmax(std::span(rows + row * width, width));
      if (count > 0) search.step(rows, width, penaliser);
      rows += count * width;
    }
  }
}

}  // namespace

std::vector<Completion> search_beams(const Model& model, std::vector<Sequence> prompts,
                                     const DecodingOptions& options, Index width,
                                     float length_penalty) {
  check_options(model, options);
  require(options.max_new_tokens >= 1 && width >= options.per_prompt && width <= 1 << 16 &&
              std::isfinite(length_penalty),
          "a beam option is out of range");
  Penaliser penaliser(options.penalties, options.end_ids, options.sampling.choices);
  const Capacity capacity = model.capacity();
  const Index sequences =
      std::min(capacity.sequences, capacity.positions / model.shape().context_length);
  const std::size_t together = std::max<Index>(sequences / width, 1);

  std::vector<Completion> results;
  for (std::size_t first = 0; first < prompts.size(); first += together) {
    std::vector<Search> searches;
    for (std::size_t i = first; i < std::min(first + together, prompts.size()); ++i) {
      searches.emplace_back(std::move(prompts[i]), options, width, length_penalty);
    }
    run_searches(model, searches, options, penaliser);
    for (Search& search : searches) {
      require(!search.finished().empty(), kEveryTokenBanned);
      require(std::ssize(search.finished()) >= options.per_prompt,
              "fewer than n different continuations are possible; ask for fewer, or ban less");
      for (Beam& beam : search.finished().first(options.per_prompt)) {
        results.push_back(std::move(beam.completion));
      }
    }
  }
  return results;
}

}  // namespace gptkern
