// The slopes of GELU's two forms.
#pragma once

#include "cpu/kernels/gelu.h"

namespace gptkern::cpu::GPTKERN_ISA {

// With s = sigmoid(2u), the slope of x s is s + x s (1 - s) (2u)'.
inline Floats gelu_tanh_slope(Floats x) {
  const Floats squared = x * x;
  const Floats small = exp_negative(-abs(x * fma(squared, splat(kCubic), splat(kLinear))));
  const Floats large = 1 / (small + 1);  // s and 1 - s are `large` and small * large
  const Floats bend = x * fma(squared, splat(3 * kCubic), splat(kLinear)) * small * large * large;
  return (x < 0 ? small * large : large) + (small == 0 ? Floats{} : bend);
}

// The mass below x, plus x times the density there.
inline Floats gelu_erf_slope(Floats x) {
  const Floats z = abs(x) * 0.70710678f;  // as in normal_mass, so that the two share an exponential
  return fma(x * 0.39894228f, exp_negative(-z * z), normal_mass(x));
}

inline void gelu_backward(const float* d_out, const float* x, Index count, Activation form,
                          float* d_x) {
  for (Index i = 0; i < count; i += kLanes) {
    const Floats v = load(x + i, count - i);
    const Floats slope = form == Activation::gelu_tanh ? gelu_tanh_slope(v) : gelu_erf_slope(v);
    store(d_x + i, load(d_out + i, count - i) * slope, count - i);
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
