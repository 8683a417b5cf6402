// From rows that have had the final norm to a token for each, reading as little of the head as it
// can.
#pragma once

#include <vector>

#include "core/batch.h"
#include "core/sampling.h"
#include "cpu/weights.h"

namespace gptkern::cpu {

// It keeps its memory from use to use.
class Picker {
 public:
  void pick(Executor& executor, const Batch& batch, ConstRows x, const CpuHead& head,
            const Adjustments& adjustments, const Sampling& sampling, Token* out);

  Index shortlisted_picks() const { return shortlisted_picks_; }

 private:
  Product product_;
  Shortlist shortlist_;
  Scratch<float> logits_, peaks_;
  std::vector<GumbelNoise> noises_;
  Index shortlisted_picks_ = 0;
};

}  // namespace gptkern::cpu
