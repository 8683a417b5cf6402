// Makes one row ready for the matmul: its norm, its rounding to the matrix's type, and its layout.
#pragma once

#include "cpu/kernels/dot.h"
#include "cpu/kernels/layer_norm.h"

namespace gptkern::cpu::GPTKERN_ISA {

template <int Distance = 1>
inline Floats hadamard_lanes(Floats v) {
  if constexpr (Distance == kLanes) {
    return v;
  } else {
    const Floats sign = (lane_numbers() & Distance) != 0 ? splat(-1.f) : splat(1.f);
    return hadamard_lanes<2 * Distance>(fma(v, sign, exchange<Distance>(v)));
  }
}

// Equalises a block of channels, then rotates it by the orthonormal Hadamard transform, which
// shares an outlier out among all 64. Returns each lane's largest size.
inline Floats rotate_block(const float* x, const float* factors, float* out) {
  constexpr int kVectors = kRotationBlock / kLanes;
  Floats v[kVectors], peak{};
  GPTKERN_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    v[i] = hadamard_lanes(load(x + i * kLanes) * load(factors + i * kLanes) * 0.125f);
  }
  GPTKERN_UNROLL
  for (int distance = 1; distance < kVectors; distance *= 2) {
    GPTKERN_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      if (i & distance) continue;
      const Floats low = v[i], high = v[i + distance];
      v[i] = low + high;
      v[i + distance] = low - high;
    }
  }
  GPTKERN_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    store(out + i * kLanes, v[i]);
    peak = max(abs(v[i]), peak);
  }
  return peak;
}

// One scale for the whole row, and none shared with another row.
inline void quantise_int8(const float* x, const float* factors, Index count, float* out,
                          RowFacts& facts) {
  Floats peaks{};
  for (Index i = 0; i < count; i += kRotationBlock) {
    peaks = max(rotate_block(x + i, factors + i, out + i), peaks);
  }
  const float peak = max_lanes(peaks);
  const float scale = peak / 127, inverse = peak > 1e-35f ? 127 / peak : 0;
  Floats squares{}, errors{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats v = load(out + i);
    const Floats shifted = fma(v, splat(inverse), splat(kRoundingShift));
    const Floats error = fma(shifted - kRoundingShift, splat(-scale), v);
    store(out + i, shifted);
    squares = fma(v, v, squares);
    errors = fma(error, error, errors);
  }
  facts.length = __builtin_sqrtf(sum_lanes(squares));
  facts.error = __builtin_sqrtf(sum_lanes(errors));
  // Integers cannot hold a NaN, so the scale carries it to the output.
  facts.scale = facts.error == facts.error ? scale : kNaN;
}

// Equalises the channels, and scales the row as far up as kInt16Peak and kInt16Length allow.
inline void quantise_int16(const float* x, const float* factors, Index count, float* out,
                           RowFacts& facts) {
  Floats peaks{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats v = load(x + i) * load(factors + i);
    store(out + i, v);
    peaks = max(abs(v), peaks);
  }
  const float peak = max_lanes(peaks);
  float inverse = peak > kInt16Smallest ? kInt16Peak / peak : 0;
  // Measured after that scaling, so that no square overflows and none that matters underflows.
  float longest = kInt16Length * kInt16Length;
  for (Index run = 0; run < count; run += kInt16Run) {
    Floats squares{};
    for (Index i = run; i < lesser(run + kInt16Run, count); i += kLanes) {
      const Floats v = load(out + i) * inverse;
      squares = fma(v, v, squares);
    }
    const float sum = sum_lanes(squares);
    longest = sum > longest ? sum : longest;
  }
  inverse *= kInt16Length / __builtin_sqrtf(longest);

  Floats errors{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats v = load(out + i) * inverse;
    const Floats shifted = v + kRoundingShift, error = v - (shifted - kRoundingShift);
    store(out + i, shifted);
    errors = fma(error, error, errors);
  }
  const float steps = __builtin_sqrtf(sum_lanes(errors));
  facts.scale = steps != steps ? kNaN : inverse > 0 ? 1 / inverse : 0;
  facts.error = steps * facts.scale;
}

inline float dot_product(const float* a, const float* b, Index count) {
  Floats sums{};
  for (Index i = 0; i < count; i += kLanes) sums = fma(load(a + i), load(b + i), sums);
  return sum_lanes(sums);
}

template <class Dot>
inline void prepare_row(const PackedView& weights, const float* x, Index row, const Inputs& inputs,
                        float* scratch) {
  const Index channels = weights.channels, chunks = weights.chunks;
  const Index padded = chunks * kChunkWords * Dot::kWordChannels;
  // The next row is most likely just after this one.
  std::uintptr_t ahead = address_of(x + channels);
  if (weights.norm.scale) {
    layer_norm(x, nullptr, channels, weights.norm, scratch, nullptr);
    x = scratch;
  }
  if (padded > channels) {
    __builtin_memmove(scratch, x, channels * sizeof(float));
    __builtin_memset(scratch + channels, 0, (padded - channels) * sizeof(float));
    x = scratch;
  }

  RowFacts facts{};
  if (weights.centre) facts.offset = dot_product(x, weights.centre, padded);
  if constexpr (Dot::kType == DType::int16 || Dot::kType == DType::int8) {
    constexpr auto quantise = Dot::kType == DType::int16 ? quantise_int16 : quantise_int8;
    quantise(x, weights.factors, padded, scratch, facts);
    x = scratch;
  }
  inputs.facts[row] = facts;

  Word* out = input_row<Dot>(inputs, chunks, row);
  for (Index chunk = 0; chunk < chunks; ++chunk, x += kChunkWords * Dot::kWordChannels) {
    for (int line = 0; line < Dot::kWordChannels; ++line, ahead += kChunkWords * sizeof(float)) {
      prefetch<2>(ahead);
    }
    for (int part = 0; part < Dot::kParts; ++part, out += kTileChunkWords) {
      for (int i = 0; i < kChunkWords; i += kLanes) store(out + i, Dot::pack(x + i, part));
    }
  }
}

inline void prepare(const PackedView& weights, const float* x, Index row, const Inputs& inputs,
                    float* scratch) {
  with_dot(weights.dtype,
           [&]<class Dot>(Dot) { prepare_row<Dot>(weights, x, row, inputs, scratch); });
}

}  // namespace gptkern::cpu::GPTKERN_ISA
