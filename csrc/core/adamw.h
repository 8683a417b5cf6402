// The optimizer: Adam with weight decay, in PyTorch's arithmetic.
#pragma once

#include <cmath>

#include "core/types.h"

namespace gptkern {

struct AdamW {
  double lr = 0, beta1 = 0, beta2 = 0, eps = 0, weight_decay = 0;
  double clip = HUGE_VAL;  // a longer gradient is scaled down to this norm
};

// One update, with all that is the same for every value worked out.
struct AdamWStep {
  float gradient_scale, kept_weight, first_rate, beta2, second_rate, step_size, second_scale, eps;
};

// `step` counts from 1.
inline AdamWStep adamw_step(const AdamW& o, Index step, double gradient_scale) {
  const auto correction = [step](double beta) { return 1 - std::pow(beta, double(step)); };
  return {.gradient_scale = float(gradient_scale),
          .kept_weight = float(1 - o.lr * o.weight_decay),
          .first_rate = float(1 - o.beta1),
          .beta2 = float(o.beta2),
          .second_rate = float(1 - o.beta2),
          .step_size = float(o.lr / correction(o.beta1)),
          .second_scale = float(1 / std::sqrt(correction(o.beta2))),
          .eps = float(o.eps)};
}

}  // namespace gptkern
