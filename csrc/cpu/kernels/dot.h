// What differs between the number types inside the one matmul: the arithmetic of a word.
//
// A word of weights holds kWordChannels channels, and takes kParts instructions: one where the
// processor has an instruction for the type, and two where each half is first widened, exactly.
//   widen(words, part)        the weights for one part
//   add(sums, input, weights) one step of the dot product
//   pack(x, part)             the matching input words, from the channels x[0], x[16], ...
#pragma once

#include "cpu/simd/vector.h"

namespace gptkern::cpu::GPTKERN_ISA {

struct Float32Dot {
  using Sums = Floats;
  static constexpr DType kType = DType::float32;
  static constexpr int kWordChannels = 1, kParts = 1;
  static Words widen(Words words, int) { return words; }
  static Sums add(Sums sums, Words input, Words weights) {
    return fma(Floats(input), Floats(weights), sums);
  }
  static Words pack(const float* x, int) { return load<Words>(x); }
};

#ifdef GPTKERN_DOT_BFLOAT16
struct BFloat16Dot : Float32Dot {
  static constexpr DType kType = DType::bfloat16;
  static constexpr int kWordChannels = 2;
  static Sums add(Sums sums, Words input, Words weights) {
    return dot_bfloat16(sums, input, weights);
  }
  static Words pack(const float* x, int) {
    return Words(round_to_bfloat16(load(x))) >> 16 |
           Words(round_to_bfloat16(load(x + kChunkWords)));
  }
};
#else
// The inputs stay float32. Rounding them would save nothing, and triple the error of a model.
struct BFloat16Dot : Float32Dot {
  static constexpr DType kType = DType::bfloat16;
  static constexpr int kWordChannels = 2, kParts = 2;
  static Words widen(Words words, int part) { return part == 0 ? words << 16 : words & 0xffff0000; }
  static Words pack(const float* x, int part) { return load<Words>(x + part * kChunkWords); }
};
#endif

inline Words pair_halves(Words low, Words high) { return (low & 0xffff) | high << 16; }

// The integers that pack() reads from here on are in the low bits of floats: see kRoundingShift.
#ifdef GPTKERN_DOT_INT16
struct Int16Dot {
  using Sums = Ints;
  static constexpr DType kType = DType::int16;
  static constexpr int kWordChannels = 2, kParts = 1;
  static Words widen(Words words, int) { return words; }
  static Sums add(Sums sums, Words input, Words weights) { return dot_int16(sums, input, weights); }
  static Words pack(const float* x, int) {
    return pair_halves(load<Words>(x), load<Words>(x + kChunkWords));
  }
};
#else
// Multiplying the integers would be slower here than multiplying floats that hold them.
struct Int16Dot : Float32Dot {
  static constexpr DType kType = DType::int16;
  static constexpr int kWordChannels = 2, kParts = 2;
  static Words widen(Words words, int part) {
    return Words(to_floats(Ints(part == 0 ? words << 16 : words) >> 16));
  }
  static Words pack(const float* x, int part) {
    return Words(load(x + part * kChunkWords) - kRoundingShift);
  }
};
#endif

#ifdef GPTKERN_DOT_INT8
struct Int8Dot {
  using Sums = Words;  // which may wrap, until the bias is taken out again
  static constexpr DType kType = DType::int8;
  static constexpr int kWordChannels = 4, kParts = 1;
  static constexpr Word kBias = kInputBias;
  static Words widen(Words words, int) { return words; }
  static Sums add(Sums sums, Words input, Words weights) {
    return Words(dot_int8(Ints(sums), input, weights));
  }
  static Words pack(const float* x, int) {
    Words words{};
    for (int j = 0; j < 4; ++j) words |= (load<Words>(x + j * kChunkWords) & 0xff) << 8 * j;
    return words ^ kBias * 0x01010101;
  }
};
#else
// The plain 8-bit multiply saturates on full-range values, so the even bytes and then the odd ones
// are widened to 16 bits.
struct Int8Dot {
  using Sums = Ints;
  static constexpr DType kType = DType::int8;
  static constexpr int kWordChannels = 4, kParts = 2;
  static constexpr Word kBias = 0;
  static Words widen(Words words, int part) {
    using Shorts = short __attribute__((vector_size(sizeof(Words))));
    return Words(Shorts(part == 0 ? words << 8 : words) >> 8);
  }
  static Sums add(Sums sums, Words input, Words weights) { return dot_int16(sums, input, weights); }
  static Words pack(const float* x, int part) {
    x += part * kChunkWords;
    return pair_halves(load<Words>(x), load<Words>(x + 2 * kChunkWords));
  }
};
#endif

template <class Sums, int Rows, int Vectors>
[[gnu::always_inline]] inline void clear(Sums (&sums)[Rows][Vectors]) {
  GPTKERN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    GPTKERN_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = Sums{};
  }
}

constexpr int kPanelVectors = kPanelColumns / kLanes;

// One step along the channels: each row's input times each column's weight. The weights of each
// panel's columns lie `panel_words` after those of the one before.
template <class Dot, int Rows, int Vectors>
[[gnu::always_inline]] inline void add_step(typename Dot::Sums (&sums)[Rows][Vectors],
                                            const Word* input, const Word* words, int part,
                                            Index panel_words = kPanelColumns) {
  Words weights[Vectors];
  GPTKERN_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Word* at = words + v / kPanelVectors * panel_words + v % kPanelVectors * kLanes;
    weights[v] = Dot::widen(load<Words>(at), part);
  }
  GPTKERN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Words x = splat(input[r * kChunkWords]);
    GPTKERN_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = Dot::add(sums[r][v], x, weights[v]);
  }
}

// Calls `use` with the Dot for `dtype`.
template <class Use>
inline auto with_dot(DType dtype, Use use) {
  if (dtype == DType::float32) return use(Float32Dot{});
  if (dtype == DType::int16) return use(Int16Dot{});
  return dtype == DType::bfloat16 ? use(BFloat16Dot{}) : use(Int8Dot{});
}

inline Index input_words(const PackedView& weights) {
  const int parts = with_dot(weights.dtype, []<class Dot>(Dot) { return Dot::kParts; });
  return weights.chunks * parts * kChunkWords;
}

// Each plane is a stream, and several keep more of memory's bandwidth busy than one can. Zen 3 and
// Intel's Ice Lake want four. The set with bfloat16 has Zen 4's best, two; Intel's newer cores run
// it too, and have not been timed.
constexpr Index kPlanes = BFloat16Dot::kParts == 1 ? 2 : 4;
constexpr Index kPlaneChunkWords = kChunkWords / kPlanes * kPanelColumns;

// In words, from one plane of the weights to the next, and from one panel to the next.
struct Strides {
  Index plane, panel;
};

// The rows of a tile are interleaved by chunks, so that the matmul reads them as one stream.
constexpr Index kTileChunkWords = kTileRows * kChunkWords;

template <class Dot>
inline Word* input_row(const Inputs& inputs, Index chunks, Index row) {
  return inputs.words + row / kTileRows * chunks * Dot::kParts * kTileChunkWords +
         row % kTileRows * kChunkWords;
}

}  // namespace gptkern::cpu::GPTKERN_ISA
