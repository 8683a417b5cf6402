// The shortlist: finds the largest logits while reading a quarter of the head's bytes.
//
// An int8 copy of the head estimates every logit, with a bound on its error that always holds. Only
// the panels that the bounds cannot rule out go through the full head, so the token is the same.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/penalties.h"
#include "cpu/choice.h"
#include "cpu/product.h"

namespace gptkern::cpu {

class QuantisedHead {
 public:
  // Whether such a copy can help to find the largest `keep` logits of this head.
  static bool suits(const PackedMatrix& head, Index keep);

  QuantisedHead(Executor& executor, Arena& arena, const PackedMatrix& head);

 private:
  friend class Shortlist;

  // A row's logits less their estimates, but for rounding. `operand` is `x` as the head rounds it.
  float missing_from_estimates(const float* x, const float* operand) const;

  const PackedMatrix& head_;
  std::vector<Index> exact_channels_;
  std::unique_ptr<PackedMatrix> rounded_, exact_;
  std::vector<float> slack_;  // for each panel: times a row's length, bounds float32's rounding
  float means_slack_;         // the same for the part that all of a row's logits have in common
};

// Uses a quantised head on rows `x` that have had the final norm. It keeps its memory from use to
// use.
class Shortlist {
 public:
  // Finds the panels that may hold a row's `keep` largest logits, once adjusted, or one that ties
  // with them, and sets every peak of `logits` to -inf. Returns false when the full head would be
  // quicker than those panels. `full` is `x` prepared for the head.
  bool rule_out(Executor& executor, const QuantisedHead& quantised, ConstRows x,
                const Product& full, const Adjustments& adjustments, Index keep,
                const Logits& logits);
  // After that: the panels that some row wants, and which rows want each.
  std::span<const Index> panels_left() const { return panels_left_; }
  bool wants(Index row, Index panel) const { return wanted_[row * panels_ + panel]; }

  // Estimates of the adjusted logits, less a constant for each row.
  void estimate_all(Executor& executor, const QuantisedHead& quantised, ConstRows x,
                    const Adjustments& adjustments, const Logits& logits);

 private:
  void prepare(Executor& executor, const QuantisedHead& quantised, ConstRows x, bool needs_offsets);
  template <class Use>
  void for_each_estimate(Executor& executor, const Use& use) const;
  float error_bound(const QuantisedHead& quantised, const Product& full, Index row,
                    Index panel) const;
  void select(const QuantisedHead& quantised, Index row, const Adjustments& adjustments, Index keep,
              const Logits& estimates, float* scratch);

  Product rounded_product_, exact_product_;
  Scratch<float> operands_, exact_inputs_;
  std::vector<float> lengths_;
  std::vector<float> offsets_;    // what each row's estimates lack
  std::vector<float> set_aside_;  // the estimate for each of the adjustments

  Index panels_ = 0;
  std::vector<float> bounds_;         // [row][panel]
  std::vector<std::uint8_t> wanted_;  // [row][panel]
  std::vector<int> rows_wanting_;     // each panel
  std::vector<Index> panels_left_;
};

}  // namespace gptkern::cpu
