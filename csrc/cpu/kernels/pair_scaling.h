// Prepares the lines of either side of a paired product: see pairs.h.
#pragma once

#include "cpu/kernels/lines.h"
#include "cpu/kernels/pairs.h"

namespace gptkern::cpu::GPTKERN_ISA {

// Paired float32 lines have between one and two times this length. It is large so that weights are
// scaled up, which loses no bit of a subnormal one.
constexpr float kPairedLength = 0x1p24f;
// As kInt16Smallest.
constexpr float kPairedSmallest = 0x1p-100f;

inline float power_of_two_below(float x) {
  return __builtin_bit_cast(float, __builtin_bit_cast(Word, x) & 0x7f800000);
}

inline Floats power_of_two_below(Floats v) { return Floats(Words(v) & 0x7f800000); }

// Adds a row's own products, from a chunk of it, to the even lanes of `sums`.
inline Floats add_own_pairs(Floats sums, Floats chunk) {
  const Ints lane = lane_numbers();
  const Words firsts = Words(chunk) & Words((lane % 2 == 0) & (lane < 2 * kChunkPairs));
  return fma(Floats(firsts), exchange<1>(chunk), sums);
}

template <class PerLine>
struct ScaledForPairs {
  PerLine scale;
  RoundingOf<PerLine> bounds;
  Floats pairs;  // lane by lane: the sums of the lines' own products
};

// Scales lines from `x` to `out`, which may be `x`, to kPairedLength: by powers of two, and so
// exactly. A column's error is 0, unless a weight is so extreme that it would not come back as it
// was: then it is infinite.
template <class Lines, class PerLine = typename Lines::PerLine>
inline ScaledForPairs<PerLine> scale_for_pairs(const Format& format, const float* x, float* out,
                                               Index count) {
  constexpr Index kStep = Lines::kChannels, kStride = Lines::kStride;
  constexpr bool kLeft = kStride == 1;
  const float* const factors = kLeft ? format.factors : format.inverse_factors;
  const auto equalised = [=](Index k) {
    return load(x + k * kStride) * Lines::factors(factors, k);
  };
  // By the peak first, so that no square overflows and none that matters underflows.
  Floats peaks{}, squares{};
  for (Index k = 0; k < count; k += kStep) peaks = max(abs(equalised(k)), peaks);
  const PerLine peak = power_of_two_below(Lines::largest(peaks));
  const PerLine by_peak = ratio(1, peak, kPairedSmallest);
  for (Index k = 0; k < count; k += kStep) {
    const Floats v = equalised(k) * by_peak;
    squares = Lines::multiply_add(v, v, squares);
  }
  const PerLine length = peak * power_of_two_below(root(Lines::sum(squares)));
  const PerLine gain = ratio(kPairedLength, length), scale = length / kPairedLength;

  Floats pairs{}, before{};
  Ints changed{};
  for (Index k = 0; k < count; k += kStep) {
    const Floats v = equalised(k) * gain;
    if constexpr (kLeft) {
      static_assert(kStep == kChunkWords, "a chunk is one vector");
      pairs = add_own_pairs(pairs, v);
    } else {
      if (k % 2 == 1 && k % kChunkWords < 2 * kChunkPairs) pairs = fma(before, v, pairs);
      changed |= v * scale * format.factors[k] != load(x + k * kStride);
      before = v;
    }
    store(out + k * kStride, v);
  }
  if constexpr (kLeft) {
    // With lengths within a factor of two, the sizes of all that is summed, own pairs included,
    // come to at most 3.5 times their product. Each is rounded fewer than count + 32 times.
    const float error = 3.5f * static_cast<float>(count + 32) * 0x1p-24f * 2 * length;
    return {scale, {2 * length, error}, pairs};
  } else {
    const Floats error = changed ? splat(kInfinity) : Floats{};
    return {scale, {peak * root(squares), error}, pairs};
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
