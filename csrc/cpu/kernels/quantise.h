// Rounds the lines of either side of a product to integers.
//
// Each line has a scale of its own, so no row can change a bit of another.
#pragma once

#include "cpu/kernels/dot.h"
#include "cpu/kernels/lines.h"

namespace gptkern::cpu::GPTKERN_ISA {

// No run of an int16 line is longer than this. Rounding lengthens one by at most sqrt(64) / 2 = 4,
// and by Cauchy and Schwarz no sum, whole or partial, passes 46,304^2, which is below 2^31.
constexpr float kInt16Length = 46300;
// As kInt16Smallest.
constexpr float kInt8Smallest = 1e-35f;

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

  RoundingOf<PerLine> bounds(Index chunks) const {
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

template <class Dot>
constexpr bool kInteger = Dot::kType == DType::int16 || Dot::kType == DType::int8;

}  // namespace gptkern::cpu::GPTKERN_ISA
