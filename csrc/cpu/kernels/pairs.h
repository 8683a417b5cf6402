// Paired products, which take the matmul past the processor's multiply-add peak.
//
// AMD's cores have two pipes that multiply, and two more that only add. Winograd's identity gives
// those work:
//
//     a0 b0 + a1 b1  =  (a0 + b1)(a1 + b0)  -  a0 a1  -  b0 b1
//
// The last two products are a row's own and a column's own, so they are summed once for all tiles.
#pragma once

#include "cpu/kernels/dot.h"

namespace gptkern::cpu::GPTKERN_ISA {

// Words 2 p and 2 p + 1 of a chunk go together, for each p below this, and the other six singly.
// That is 11 multiplications and 10 additions, an even share for the four pipes.
constexpr int kChunkPairs = 5;

#ifdef GPTKERN_PAIRS
// Its error follows the lengths of a row and a column, so the packer gives both a like length.
struct PairedFloat32Dot : Float32Dot {
  static Words plus(Words a, Words b) { return Words(Floats(a) + Floats(b)); }
};
#else
using PairedFloat32Dot = Float32Dot;
#endif

template <class Dot>
constexpr bool kPaired = requires { &Dot::plus; };

// Calls `use` with the Dot for a format.
template <class Use>
inline auto with_dot(const Format& format, Use use) {
  if (format.dtype == DType::int16) return use(Int16Dot{});
  if (format.dtype == DType::bfloat16) return use(BFloat16Dot{});
  if (format.dtype == DType::int8) return use(Int8Dot{});
  return kPaired<PairedFloat32Dot> && format.paired ? use(PairedFloat32Dot{}) : use(Float32Dot{});
}

// Three words of a chunk: a pair, and a single one. The adders are then as busy as the multipliers.
template <class Dot, int Rows, int Vectors>
[[gnu::always_inline]] inline void add_paired_step(typename Dot::Sums (&sums)[Rows][Vectors],
                                                   const Word* input, const Word* words,
                                                   Index plane_words, Index pair) {
  const Index word[3] = {2 * pair, 2 * pair + 1, 2 * kChunkPairs + pair};
  Words b[3][Vectors];
  GPTKERN_UNROLL
  for (int i = 0; i < 3; ++i) {
    GPTKERN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      b[i][v] = load<Words>(words + word_at(word[i], plane_words) + v * kLanes);
    }
  }
  GPTKERN_UNROLL
  for (int r = 0; r < Rows; ++r, input += kChunkWords) {
    const Words a0 = splat(input[word[0]]), a1 = splat(input[word[1]]), a2 = splat(input[word[2]]);
    GPTKERN_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = Dot::add(sums[r][v], a2, b[2][v]);
    GPTKERN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = Dot::add(sums[r][v], Dot::plus(a0, b[1][v]), Dot::plus(a1, b[0][v]));
    }
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
