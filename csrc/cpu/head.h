// The head that scores: each slab of logits is reduced as it is made, and none is stored.
#pragma once

#include <span>
#include <vector>

#include "cpu/product.h"

namespace gptkern::cpu {

class Scorer {
 public:
  // Scores targets[i] in row rows[i]. `marked` is null, or has a flag for each column.
  void score(Executor& executor, const Product& logits, std::span<const int> rows,
             const Token* targets, const bool* marked, TokenScore* out);

 private:
  Scratch<float> target_logits_;
  Scratch<SlabSummary> summaries_;
  std::vector<float> marked_;
};

}  // namespace gptkern::cpu
