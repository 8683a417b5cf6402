// The head that scores: each slab of logits is reduced as it is made, and none is stored.
#pragma once

#include <vector>

#include "cpu/matmul.h"

namespace gptkern::cpu {

class Scorer {
 public:
  // `marked` is null, or has a flag for each column.
  void score(Team& team, const Product& logits, const Token* targets, const bool* marked,
             TokenScore* out);

 private:
  Scratch<float> target_logits_;
  Scratch<SlabSummary> summaries_;
  std::vector<float> marked_;
};

}  // namespace gptkern::cpu
