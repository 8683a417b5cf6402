// One step of generation: a pass over some sequences, and a token picked for each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/model.h"
#include "core/sequence.h"

namespace gptkern {

struct DecodingOptions {
  Index max_new_tokens = 0;
  bool use_cache = true;
  std::vector<Token> end_ids;
  Sampling sampling;
  Penalties penalties;
  Index per_prompt = 1;     // completions
  bool logprobs = false;    // whether to record them, which takes the full head
  bool keep_cache = false;  // whether someone will go on from where a completion ends
  // Empty, or changes the logits of the choices that follow some ids, after the penalties.
  std::function<void(const History& ids, std::span<float> logits)> process;

  bool ends_at(Token id) const { return std::ranges::find(end_ids, id) != end_ids.end(); }
};

// Throws unless `model` can generate with them.
void check_options(const Model& model, const DecodingOptions& options);

enum class Finish { not_yet, eos, stop, length };

// A prompt and what has been generated after it. An end id is never appended.
struct Completion {
  Sequence sequence;
  Index prompt_length = 0;
  std::uint64_t seed = 0;
  Finish finish = Finish::not_yet;
  std::vector<float> logprobs = {};  // of the new ids, if asked for

  std::vector<Token> new_ids(Index first = 0) const {
    return sequence.ids_from(prompt_length + first);
  }
  Index generated() const { return sequence.size() - prompt_length; }
};

using Completions = std::span<Completion* const>;

struct Pick {
  Token token;  // or kNanPick, or kNoToken if every one is banned
  float logprob = 0;
};
constexpr Token kNoToken = -1;
constexpr const char* kEveryTokenBanned =
    "every token is banned here, by logit_bias, no_repeat_ngram_size and min_new_tokens together";
constexpr const char* kProcessLeftNothing =
    "every token is banned in the logits that process returned; leave at least one above -inf";

// Calls options.process, and refuses NaN. Returns whether it left any token.
bool run_process(const DecodingOptions& options, const History& ids, std::span<float> logits);

// Appends a picked token, or ends the completion.
void accept(Completion& completion, const Pick& pick, const DecodingOptions& options);

// Its callers hold the model's turn.
class Decoder {
 public:
  Decoder(Model model, DecodingOptions options);

  const Model& model() const { return model_; }
  const DecodingOptions& options() const { return options_; }

  // Gives a token to as many of the first completions as fit a batch; several, if the device can
  // run ahead.
  void step(Completions completions);

  // Runs what is uncached of each completion through `model`, and picks a token after each of its
  // last `outputs` ids. Appends nothing.
  std::span<const Pick> pick(const Model& model, Completions completions, Index outputs,
                             bool logprobs);
  // How many more tokens it can pick from its cache as that stands: 0 if it is not down to one
  // uncached id.
  Index cached_steps(const Completion& completion) const;

 private:
  void fill_batch(Completions completions, Index outputs, Index steps);
  void run_ahead(Completions completions, Index steps);

  Model model_;
  DecodingOptions options_;
  Capacity capacity_;
  Penaliser penaliser_;
  Batch batch_;
  Adjustments adjustments_;
  std::vector<Token> tokens_;
  std::vector<Pick> picks_;
};

}  // namespace gptkern
