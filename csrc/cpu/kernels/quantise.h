// Scales the lines of either side of a product, and rounds them if the type is an integer.
//
// Each line has a scale of its own, so no row can change a bit of another.
#pragma once

#include "cpu/kernels/pairs.h"

namespace gptkern::cpu::GPTKERN_ISA {

// int8 channels are rotated in blocks of this many: one chunk.
constexpr Index kRotationBlock = 64;
// No run of an int16 line is longer than this. Rounding lengthens one by at most sqrt(64) / 2 = 4,
// and by Cauchy and Schwarz no sum, whole or partial, passes 46,304^2, which is below 2^31.
constexpr float kInt16Length = 46300;
// As kInt16Smallest.
constexpr float kInt8Smallest = 1e-35f, kPairedSmallest = 0x1p-100f;
// Paired float32 lines have between one and two times this length. It is large so that weights are
// scaled up, which loses no bit of a subnormal one.
constexpr float kPairedLength = 0x1p24f;

template <int Distance = 1>
inline Floats hadamard_lanes(Floats v) {
  if constexpr (Distance == kLanes) {
    return v;
  } else {
    const Floats sign = (lane_numbers() & Distance) != 0 ? splat(-1.f) : splat(1.f);
    return hadamard_lanes<2 * Distance>(fma(v, sign, exchange<Distance>(v)));
  }
}

template <int Count>
[[gnu::always_inline]] inline void hadamard_vectors(Floats (&v)[Count]) {
  GPTKERN_UNROLL
  for (int distance = 1; distance < Count; distance *= 2) {
    GPTKERN_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (i & distance) continue;
      const Floats low = v[i], high = v[i + distance];
      v[i] = low + high;
      v[i + distance] = low - high;
    }
  }
}

// The left side goes a row at a time: a vector holds some of its channels.
struct OneRow {
  using PerLine = float;
  static constexpr Index kChannels = kLanes, kStride = 1;
  static Floats factors(const Format& format, Index k) { return load(format.factors + k); }
  static float sum(Floats v) { return sum_lanes(v); }
  static float largest(Floats v) { return max_lanes(v); }
  static Floats multiply_add(Floats a, Floats b, Floats c) { return fma(a, b, c); }
  static Floats rotate_lanes(Floats v) { return hadamard_lanes(v); }
};

// The right side goes by panels, as [channel][32]: a vector holds one channel of several columns.
struct ManyColumns {
  using PerLine = Floats;
  static constexpr Index kChannels = 1, kStride = kPanelColumns;
  static Floats factors(const Format& format, Index k) { return splat(format.inverse_factors[k]); }
  static Floats sum(Floats v) { return v; }
  static Floats largest(Floats v) { return v; }
  // Unfused, so that every instruction set rounds the weights alike.
  static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
  static Floats rotate_lanes(Floats v) { return v; }
};

// What scaling found out about the lines.
template <class PerLine>
struct Scaled {
  PerLine scale;          // what 1 stands for
  PerLine length, error;  // see Rounding
  Words sums;             // lane by lane: see PackedRight
};

inline float root(float x) { return __builtin_sqrtf(x); }

inline Floats root(Floats v) {
  for (int i = 0; i < kLanes; ++i) v[i] = root(v[i]);
  return v;
}

inline float power_of_two_below(float x) {
  return __builtin_bit_cast(float, __builtin_bit_cast(Word, x) & 0x7f800000);
}

inline Floats power_of_two_below(Floats v) { return Floats(Words(v) & 0x7f800000); }

// numerator / x, or 0 where x is not above `least`.
template <class PerLine>
inline PerLine ratio(float numerator, PerLine x, float least = 0) {
  return x > least ? numerator / x : PerLine{};
}

// Reads `count` channels of one or more lines from `x`, and leaves them in `out`, which may be `x`.
// Integers are left in the low bits of floats: see kRoundingShift.
template <class Lines>
struct Quantiser {
  using PerLine = typename Lines::PerLine;
  static constexpr Index kStep = Lines::kChannels, kStride = Lines::kStride;
  static constexpr bool kLeft = kStride == 1;

  const Format& format;
  const float* x;
  float* out;
  Index count;

  // As far up as kInt16Peak and kInt16Length allow.
  Scaled<PerLine> to_int16() const {
    Floats peaks{};
    for (Index k = 0; k < count; k += kStep) {
      const Floats v = equalised(k);
      store(out + k * kStride, v);
      peaks = max(abs(v), peaks);
    }
    PerLine inverse = ratio(kInt16Peak, Lines::largest(peaks), kInt16Smallest);
    // Measured after that scaling, so that no square overflows and none that matters underflows.
    PerLine longest = kInt16Length * kInt16Length - PerLine{};
    for (Index run = 0; run < count; run += kInt16Run) {
      Floats squares{};
      for (Index k = run; k < lesser(run + kInt16Run, count); k += kStep) {
        const Floats v = load(out + k * kStride) * inverse;
        squares = Lines::multiply_add(v, v, squares);
      }
      const PerLine sum = Lines::sum(squares);
      longest = sum > longest ? sum : longest;
    }
    inverse *= kInt16Length / root(longest);
    return round<false>(inverse, ratio(1, inverse));
  }

  Scaled<PerLine> to_int8() const {
    Floats peaks{};
    for (Index k = 0; k < count; k += kRotationBlock) peaks = max(rotate_block(k), peaks);
    const PerLine peak = Lines::largest(peaks), inverse = ratio(127, peak, kInt8Smallest);
    return round<kLeft>(inverse, kLeft ? peak / 127 : ratio(1, inverse));
  }

  // To kPairedLength, by powers of two, and so exactly. A column's error is 0, unless a weight is
  // so extreme that it would not come back as it was: then it is infinite.
  Scaled<PerLine> for_pairs() const {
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
      return {scale, 2 * length, error, Words(pairs)};
    } else {
      return {scale, peak * root(squares), changed ? splat(kInfinity) : Floats{}, Words(pairs)};
    }
  }

  // Equalising lets a channel's precision follow its effect on the output.
  Floats equalised(Index k) const { return load(x + k * kStride) * Lines::factors(format, k); }

  // Equalises a block of channels, then rotates it by the orthonormal Hadamard transform, which
  // shares an outlier out among all 64. Returns each lane's largest size.
  Floats rotate_block(Index first) const {
    // In two rounds, each of which fits the registers.
    constexpr int kVectors = kRotationBlock / kStep, kNear = lesser(kVectors, 8),
                  kFar = kVectors / kNear;
    const auto at = [&](int i) { return out + (first + i * kStep) * kStride; };
    Floats peak{};
    for (int group = 0; group < kVectors; group += kNear) {
      Floats v[kNear];
      GPTKERN_UNROLL
      for (int i = 0; i < kNear; ++i) {
        v[i] = Lines::rotate_lanes(equalised(first + (group + i) * kStep) * 0.125f);
      }
      hadamard_vectors(v);
      GPTKERN_UNROLL
      for (int i = 0; i < kNear; ++i) store(at(group + i), v[i]);
    }
    for (int near = 0; near < kNear; ++near) {
      Floats v[kFar];
      GPTKERN_UNROLL
      for (int i = 0; i < kFar; ++i) v[i] = load(at(near + i * kNear));
      hadamard_vectors(v);
      GPTKERN_UNROLL
      for (int i = 0; i < kFar; ++i) {
        if constexpr (kFar > 1) store(at(near + i * kNear), v[i]);
        peak = max(abs(v[i]), peak);
      }
    }
    return peak;
  }

  template <bool Fused>
  Scaled<PerLine> round(PerLine inverse, PerLine scale) const {
    Floats squares{}, errors{};
    Words sums{};
    for (Index k = 0; k < count; k += kStep) {
      const Floats v = load(out + k * kStride), steps = v * inverse;
      const Floats shifted =
          Fused ? fma(v, inverse - Floats{}, splat(kRoundingShift)) : steps + kRoundingShift;
      const Floats error = steps - (shifted - kRoundingShift);
      store(out + k * kStride, shifted);
      squares = fma(steps, steps, squares);
      errors = fma(error, error, errors);
      sums += Words(shifted) - Words(splat(kRoundingShift));
    }
    const PerLine error = root(Lines::sum(errors));
    // Integers cannot hold a NaN, so the scale carries it to the output.
    scale = error == error ? scale : kNaN - PerLine{};
    return {scale, (root(Lines::sum(squares)) + error) * scale, error * scale, sums};
  }
};

template <class Dot, class Lines>
inline auto quantise(const Quantiser<Lines> lines) {
  if constexpr (Dot::kType == DType::int16) return lines.to_int16();
  if constexpr (Dot::kType == DType::int8) return lines.to_int8();
  if constexpr (Dot::kType == DType::float32) return lines.for_pairs();
}

template <class Dot>
constexpr bool kScaled = Dot::kType == DType::int16 || Dot::kType == DType::int8 || kPaired<Dot>;

}  // namespace gptkern::cpu::GPTKERN_ISA
