// Reductions over logits, for scoring and for choosing a token.
#pragma once

#include "cpu/kernels/softmax.h"

namespace gptkern::cpu::GPTKERN_ISA {

inline SlabSummary summarise(const float* logits, Index count, float target, const float* marked) {
  const float peak = largest(logits, count);
  const float shift = peak == -kInfinity ? 0 : peak;
  Floats sum{}, weighted{}, marked_sum{}, above{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats logit = load(logits + i, count - i, -kInfinity);
    const Floats gap = max(splat(-100.f), logit - shift);  // finite, so that 0 * gap is 0
    const Floats weight = exp_negative(gap);
    sum += weight;
    weighted = fma(weight, gap, weighted);
    if (marked) marked_sum = fma(weight, load(marked + i, count - i), marked_sum);
    above = logit > target ? above + 1 : above;
  }
  return {peak, sum_lanes(sum), sum_lanes(weighted), sum_lanes(marked_sum), sum_lanes(above)};
}

inline float maximum(const float* x, Index count) {
  Floats peak = splat(-kInfinity), poison{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats v = load(x + i, count - i, -kInfinity);
    peak = max(v, peak);
    poison = v == v ? poison : v;
  }
  return max_lanes(peak) + sum_lanes(poison);
}

inline float weigh(const float* logits, Index count, float peak, float temperature, float* out) {
  Floats sum{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats logit = load(logits + i, count - i, -kInfinity);
    const Floats weight = exp_negative((logit - peak) / temperature);
    store(out + i, weight, count - i);
    sum += weight;
  }
  return sum_lanes(sum);
}

}  // namespace gptkern::cpu::GPTKERN_ISA
