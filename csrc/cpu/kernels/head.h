// Reductions over logits, for scoring and for choosing a token.
#pragma once

#include "cpu/kernels/softmax.h"

namespace gptkern::cpu::GPTKERN_ISA {

inline void summarise_marked(const float* logits, Index count, const float* marked,
                             SlabSummary& summary) {
  const auto marked_logits = [&](Index i) {
    return load(marked + i, count - i) != 0 ? load(logits + i, count - i) : splat(-kInfinity);
  };
  Floats peaks = splat(-kInfinity), sum{};
  for (Index i = 0; i < count; i += kLanes) peaks = max(marked_logits(i), peaks);
  summary.marked_peak = max_lanes(peaks);
  if (summary.marked_peak == -kInfinity) return;
  for (Index i = 0; i < count; i += kLanes)
    sum += exp_negative(marked_logits(i) - summary.marked_peak);
  summary.marked_sum = sum_lanes(sum);
}

inline SlabSummary summarise(const float* logits, Index count, float target, const float* marked) {
  const float peak = largest(logits, count);
  const float shift = peak == -kInfinity ? 0 : peak;
  Floats sum{}, weighted{}, above{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats logit = load(logits + i, count - i, -kInfinity);
    const Floats gap = max(splat(-100.f), logit - shift);  // finite, so that 0 * gap is 0
    const Floats weight = exp_negative(gap);
    sum += weight;
    weighted = fma(weight, gap, weighted);
    above = logit > target ? above + 1 : above;
  }
  SlabSummary summary{peak, sum_lanes(sum), sum_lanes(weighted), sum_lanes(above)};
  if (marked) summarise_marked(logits, count, marked, summary);
  return summary;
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
