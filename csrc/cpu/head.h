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

  // The same losses for a weight that is not packed, through the logits of some rows at a time.
  void score(Executor& executor, Product& product, const CrossEntropyProblem& problem);

 private:
  Scratch<float> target_logits_, logits_;
  Scratch<SlabSummary> summaries_;
  std::vector<float> marked_;
};

}  // namespace gptkern::cpu
