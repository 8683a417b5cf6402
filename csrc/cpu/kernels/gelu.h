// GELU, forward and backward: x times the normal distribution's mass below x.
#pragma once

#include "cpu/simd/vector.h"

namespace gptkern::cpu::GPTKERN_ISA {

// 2u = kLinear x + kCubic x^3, where kLinear is 2 sqrt(2 / pi).
constexpr float kLinear = 2 * 0.7978845608f, kCubic = kLinear * 0.044715f;

// x (1 + tanh u) / 2 is x / (1 + 2^t), with t = -2u / log 2. Where 2^t overflows, that is 0.
inline Floats gelu_tanh(Floats x) {
  constexpr float kFactor = -1.44269504f;
  const Floats power = x * fma(x * x, splat(kFactor * kCubic), splat(kFactor * kLinear));
  const Floats t = max(splat(-64.f), power < 128 ? power : splat(128.f));
  const Floats shifted = t + (kRoundingShift + 127);
  const Floats r = t - (shifted - (kRoundingShift + 127));
  // 2^r to 1e-7 of itself: of the polynomials of this degree, the one whose worst error is least.
  Floats series = fma(r, splat(0.0013264727f), splat(0.0096715127f));
  series = fma(series, r, splat(0.055507337f));
  series = fma(series, r, splat(0.24022242f));
  series = fma(series, r, splat(0.69314698f));
  series = fma(series, r, splat(1.f));
  return x / fma(series, Floats(Words(shifted) << 23), splat(1.f));
}

// The mass below x, by formula 7.1.26 of Abramowitz and Stegun, whose error is below 1.5e-7.
inline Floats normal_mass(Floats x) {
  const Floats z = abs(x) * 0.70710678f;
  const Floats t = 1 / fma(z, splat(0.3275911f), splat(1.f));
  Floats series = fma(t, splat(1.061405429f), splat(-1.453152027f));
  series = fma(series, t, splat(1.421413741f));
  series = fma(series, t, splat(-0.284496736f));
  series = fma(series, t, splat(0.254829592f));
  const Floats tail = series * t * exp_negative(-z * z) * 0.5f;
  return x < 0 ? tail : 1 - tail;
}

inline Floats gelu_erf(Floats x) { return x * normal_mass(x); }

inline Floats activate(Floats x, Activation activation) {
  if (activation == Activation::gelu_tanh) return gelu_tanh(x);
  return activation == Activation::gelu_erf ? gelu_erf(x) : x;
}

inline void gelu(const float* x, Index count, Activation form, float* out) {
  for (Index i = 0; i < count; i += kLanes) {
    store(out + i, activate(load(x + i, count - i), form), count - i);
  }
}

// The way back multiplies by the slope.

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
