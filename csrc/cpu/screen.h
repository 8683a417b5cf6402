// The screened head: finds the largest logits while reading a quarter of the head's bytes.
//
// An int8 copy of the head estimates every logit, with a bound on its error that always holds. Only
// the panels that the bounds cannot rule out go through the full head, so the token is the same.
#pragma once

#include <memory>
#include <vector>

#include "cpu/matmul.h"

namespace gptkern::cpu {

class Screen {
 public:
  // Whether a screen can help to find the largest `keep` logits of this head.
  static bool suits(const PackedMatrix& head, Index keep);

  Screen(Executor& executor, Arena& arena, const PackedMatrix& head);

 private:
  friend class ScreenSearch;

  const PackedMatrix& head_;
  std::vector<Index> exact_channels_;
  std::unique_ptr<PackedMatrix> rounded_, exact_;
  std::vector<float> slack_;  // for each panel: times a row's length, bounds float32's rounding
};

// Uses a screen on rows `x` that have had the final norm. It keeps its memory from use to use.
class ScreenSearch {
 public:
  // `full` is `x` prepared for the head. Among each row's first `choices` logits, writes the
  // largest `keep` and all that tie with them; any other may be -inf. Returns false, with no
  // logits, when the full head would be quicker.
  bool find_largest(Executor& executor, const Screen& screen, ConstRows x, const Product& full,
                    Index choices, Index keep, Rows logits);

  // Estimates the logits, less a constant for each row. Keeps the largest of each panel, and writes
  // them `all` unless that is null.
  void estimate(Executor& executor, const Screen& screen, ConstRows x, Index choices,
                const Rows* all);

 private:
  struct Candidate {
    Index row, panel;
  };

  void select(const Screen& screen, Index row, Index choices, Index keep, const float* estimates);

  Product rounded_product_, exact_product_;
  Scratch<float> operands_, exact_inputs_;
  std::vector<float> lengths_, peaks_, bounds_, lower_;
  std::vector<Candidate> candidates_;
};

}  // namespace gptkern::cpu
