// The screened head: finds the largest logits while reading a quarter of the head's bytes.
//
// An int8 copy of the head estimates every logit, with a bound on its error that always holds. Only
// the panels that the bounds cannot rule out go through the full head, so the token is the same.
#pragma once

#include <memory>
#include <vector>

#include "core/penalties.h"
#include "cpu/matmul.h"

namespace gptkern::cpu {

class Screen {
 public:
  // Whether a screen can help to find the largest `keep` logits of this head.
  static bool suits(const PackedMatrix& head, Index keep);

  Screen(Executor& executor, Arena& arena, const PackedMatrix& head);

 private:
  friend class ScreenSearch;

  // A row's logits less their estimates, but for rounding. `operand` is `x` as the head rounds it.
  float missing_from_estimates(const float* x, const float* operand) const;

  const PackedMatrix& head_;
  std::vector<Index> exact_channels_;
  std::unique_ptr<PackedMatrix> rounded_, exact_;
  std::vector<float> slack_;  // for each panel: times a row's length, bounds float32's rounding
  float means_slack_;         // the same for the part that all of a row's logits have in common
};

// Uses a screen on rows `x` that have had the final norm. It keeps its memory from use to use.
class ScreenSearch {
 public:
  // `full` is `x` prepared for the head. Among each row's first `choices` logits, writes the `keep`
  // that will be largest once adjusted, and all that tie with them; any other may be -inf. It does
  // not adjust them. Returns false, with no logits, when the full head would be quicker.
  bool find_largest(Executor& executor, const Screen& screen, ConstRows x, const Product& full,
                    const Adjustments& adjustments, Index choices, Index keep, Rows logits);

  // Estimates of the adjusted logits, less a constant for each row.
  void estimate_all(Executor& executor, const Screen& screen, ConstRows x,
                    const Adjustments& adjustments, Index choices, Rows logits);

 private:
  struct Candidate {
    Index row, panel;
  };

  void estimate(Executor& executor, const Screen& screen, ConstRows x,
                const Adjustments& adjustments, Index choices, const Rows* all);
  void select(const Screen& screen, const Product& full, Index row, const Adjustments& adjustments,
              Index choices, Index keep, const float* estimates);

  Product rounded_product_, exact_product_;
  Scratch<float> operands_, exact_inputs_;
  std::vector<float> lengths_, peaks_, bounds_, lower_;
  std::vector<float> offsets_;    // what each row's estimates lack
  std::vector<float> set_aside_;  // the estimate for each of the adjustments
  std::vector<Candidate> candidates_;
};

}  // namespace gptkern::cpu
