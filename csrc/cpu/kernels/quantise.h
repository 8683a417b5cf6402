// Scales the lines of either side of a product, and rounds them if the type is an integer.
//
// Each line has a scale of its own, so no row can change a bit of another.
#pragma once

#include "cpu/kernels/pairs.h"

namespace gptkern::cpu::GPTKERN_ISA {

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

// Lines that are stored along their channels go one at a time: a vector holds some of its channels.
struct OneRow {
  using PerLine = float;
  static constexpr Index kChannels = kLanes, kStride = 1;
  static Floats factors(const float* all, Index k) { return load(all + k); }
  static float sum(Floats v) { return sum_lanes(v); }
  static float largest(Floats v) { return max_lanes(v); }
  static Floats multiply_add(Floats a, Floats b, Floats c) { return fma(a, b, c); }
  static Floats rotate_lanes(Floats v) { return hadamard_lanes(v); }
};

// The others go side by side, as [channel][Width]: a vector holds one channel of several lines.
template <Index Width>
struct ManyColumns {
  using PerLine = Floats;
  static constexpr Index kChannels = 1, kStride = Width;
  static Floats factors(const float* all, Index k) { return splat(all[k]); }
  static Floats sum(Floats v) { return v; }
  static Floats largest(Floats v) { return v; }
  // Unfused, so that every instruction set rounds the weights alike.
  static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
  static Floats rotate_lanes(Floats v) { return v; }
};

// See Rounding.
template <class PerLine>
struct Bounds {
  PerLine length, error;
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

// Rounds lines to Dot's integers: take() each chunk, find_scale(), and then round() each chunk.
template <class Dot, class Lines, bool Left>
struct Quantiser {
  using PerLine = typename Lines::PerLine;
  static constexpr bool kInt8 = Dot::kType == DType::int8;
  static constexpr Index kStep = Lines::kChannels;
  static constexpr Index kChunk = kChunkWords * kWordChannels<Dot::kType>;

  const float* factors;
  float* kept;  // the equalised lines, between the steps
  Ints peaks{};
  PerLine inverse{}, scale{};  // the scale is what 1 stands for
  Words sums{};                // lane by lane: see PackedRight

  // read(i) gives the chunk's channel i, and may read from `kept`.
  template <class Read>
  [[gnu::always_inline]] void take(Index chunk, const Read& read) {
    const float* const own_factors = factors + chunk * kChunk;
    float* const out = kept + chunk * kChunk * Lines::kStride;
    // Equalising lets a channel's precision follow its effect on the output.
    const auto equalised = [&](Index i) { return read(i) * Lines::factors(own_factors, i); };
    Ints peak = peaks;
    if constexpr (kInt8) {
      peak = rotate(equalised, out, peak);
    } else {
      for (Index i = 0; i < kChunk; i += kStep) {
        const Floats v = equalised(i);
        store(out + i * Lines::kStride, v);
        peak = larger_size(v, peak);
      }
    }
    peaks = peak;
  }

  [[gnu::always_inline]] void find_scale(Index chunks) {
    const Ints infinite = Ints(splat(kInfinity));
    const PerLine peak = Lines::largest(Floats(peaks < infinite ? peaks : infinite));
    inverse = kInt8 ? ratio(127, peak, kInt8Smallest) : int16_inverse(peak, chunks * kChunk);
    // Integers cannot hold a NaN, so the scale carries it to the output.
    scale = peak == kInfinity ? kNaN - PerLine{} : kInt8 && Left ? peak / 127 : ratio(1, inverse);
  }

  // Calls put(i, values) for the chunk's words from i on. `values` is laid out as a chunk of one
  // line, with the integers in the low bits of floats: see kRoundingShift.
  template <class Put>
  [[gnu::always_inline]] void round(Index chunk, const Put& put) {
    const Quantiser own = *this;  // a copy stays in registers
    Words total = sums;
    for (Index i = 0; i < kChunkWords; i += kStep) {
      float values[kChunk];
      GPTKERN_UNROLL
      for (Index j = 0; j < kChunk; j += kChunkWords) {
        const Floats integers = own.shifted(own.at(chunk * kChunk + i + j));
        store(values + j, integers);
        if constexpr (kInt8 && !Left) total += Words(integers) - Words(splat(kRoundingShift));
      }
      put(i, values);
    }
    sums = total;
  }

  Bounds<PerLine> bounds(Index chunks) const {
    Floats squares{}, errors{};
    for (Index k = 0; k < chunks * kChunk; k += kStep) {
      const Floats steps = at(k) * inverse, error = steps - (shifted(at(k)) - kRoundingShift);
      squares = fma(steps, steps, squares);
      errors = fma(error, error, errors);
    }
    const PerLine error = root(Lines::sum(errors));
    return {(root(Lines::sum(squares)) + error) * scale, error * scale};
  }

 private:
  Floats at(Index k) const { return load(kept + k * Lines::kStride); }

  Floats shifted(Floats v) const {
    if constexpr (kInt8 && Left) return fma(v, inverse - Floats{}, splat(kRoundingShift));
    return v * inverse + kRoundingShift;
  }

  // As integers, sizes keep their order, and NaN is the largest.
  static Ints larger_size(Floats v, Ints peak) {
    const Ints size = Ints(abs(v));  // named, or GCC compares and blends in place of one max
    return size > peak ? size : peak;
  }

  // As far up as kInt16Peak and kInt16Length allow.
  PerLine int16_inverse(PerLine peak, Index count) const {
    const PerLine by_peak = ratio(kInt16Peak, peak, kInt16Smallest);
    // Measured after that scaling, so that no square overflows and none that matters underflows.
    PerLine longest = kInt16Length * kInt16Length - PerLine{};
    for (Index run = 0; run < count; run += kInt16Run) {
      Floats squares{};
      for (Index k = run; k < lesser(run + kInt16Run, count); k += kStep) {
        const Floats v = at(k) * by_peak;
        squares = Lines::multiply_add(v, v, squares);
      }
      const PerLine sum = Lines::sum(squares);
      longest = sum > longest ? sum : longest;
    }
    return by_peak * (kInt16Length / root(longest));
  }

  // By the orthonormal Hadamard transform, which shares an outlier out among a chunk's 64 channels.
  template <class Read>
  [[gnu::always_inline]] static Ints rotate(const Read& read, float* out, Ints peak) {
    // In two rounds, each of which fits the registers.
    constexpr int kVectors = kChunk / kStep, kNear = lesser(kVectors, 8), kFar = kVectors / kNear;
    const auto place = [out](int i) { return out + i * kStep * Lines::kStride; };
    for (int group = 0; group < kVectors; group += kNear) {
      Floats v[kNear];
      GPTKERN_UNROLL
      for (int i = 0; i < kNear; ++i) {
        v[i] = Lines::rotate_lanes(read((group + i) * kStep) * 0.125f);
      }
      hadamard_vectors(v);
      GPTKERN_UNROLL
      for (int i = 0; i < kNear; ++i) {
        store(place(group + i), v[i]);
        if constexpr (kFar == 1) peak = larger_size(v[i], peak);
      }
    }
    for (int near = 0; kFar > 1 && near < kNear; ++near) {
      Floats v[kFar];
      GPTKERN_UNROLL
      for (int i = 0; i < kFar; ++i) v[i] = load(place(near + i * kNear));
      hadamard_vectors(v);
      GPTKERN_UNROLL
      for (int i = 0; i < kFar; ++i) {
        store(place(near + i * kNear), v[i]);
        peak = larger_size(v[i], peak);
      }
    }
    return peak;
  }
};

template <class PerLine>
struct ScaledForPairs {
  PerLine scale;
  Bounds<PerLine> bounds;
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

template <class Dot>
constexpr bool kInteger = Dot::kType == DType::int16 || Dot::kType == DType::int8;

}  // namespace gptkern::cpu::GPTKERN_ISA
