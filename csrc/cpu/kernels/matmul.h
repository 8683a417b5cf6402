// The matmul, for all three number types and for one row or many.
//
// Every output is one chain of multiply-adds along the channels, in order, whatever tile it falls
// in. That is why neither the threads nor the batch can change a bit of it.
#pragma once

#include "cpu/kernels/dot.h"
#include "cpu/kernels/gelu.h"

namespace gptkern::cpu::GPTKERN_ISA {

constexpr int kPanelVectors = kPanelColumns / kLanes;
constexpr Index kPlaneChunkWords = kChunkWords / kPlanes * kPanelColumns;
// 768 words of input: a tile's rows stay in the first-level cache, and up to 96 KB of a panel in
// the second while the rows go by.
constexpr Index kBlockChunks = 48;
// In each plane: enough bytes under way to cover the latency of memory.
constexpr Index kStreamDistance = 1024;

// Weights to ask for during a tile: `step` bytes of a plane for each word read from it.
struct Prefetch {
  std::uintptr_t address;
  Index step;
};

// One step along the channels: each row's input times each column's weight.
template <class Dot, int Rows, int Vectors>
[[gnu::always_inline]] inline void add_step(typename Dot::Sums (&sums)[Rows][Vectors],
                                            const Word* input, const Word* words, int part) {
  Words weights[Vectors];
  GPTKERN_UNROLL
  for (int v = 0; v < Vectors; ++v) weights[v] = Dot::widen(load<Words>(words + v * kLanes), part);
  GPTKERN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Words x = splat(input[r * kChunkWords]);
    GPTKERN_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = Dot::add(sums[r][v], x, weights[v]);
  }
}

// The inner loop: Rows x 32 sums, held in registers. They start from `partial`, or from 0.
template <class Dot, int Rows>
[[gnu::noinline]] void multiply_tile(const Word* inputs, const Word* panel, Index plane_words,
                                     Index chunks, const Word* partial, Word* out, Prefetch ahead) {
  using Sums = typename Dot::Sums;
  constexpr int kVectors = tile_vectors(Rows, kPanelVectors);
  // A word of depth is two cache lines, and is visited once for each pass and part.
  constexpr int kVisits = kPanelVectors / kVectors * Dot::kParts;
  constexpr int kPrefetches = kVisits == 1 ? 2 : 1;
  const Index step = ahead.step / (kVisits * kPrefetches);

  for (int column = 0; column < kPanelColumns; column += kVectors * kLanes) {
    Sums sums[Rows][kVectors];
    GPTKERN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      GPTKERN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Index at = r * kPanelColumns + column + v * kLanes;
        sums[r][v] = partial ? load<Sums>(partial + at) : Sums{};
      }
    }

    const Word* input = inputs;
    const Word* words = panel + column;
    for (Index chunk = 0; chunk < chunks; ++chunk, words += kPlaneChunkWords) {
      GPTKERN_UNROLL
      for (int part = 0; part < Dot::kParts; ++part, input += kTileChunkWords - kChunkWords) {
        GPTKERN_KEEP_LOOP
        for (const Word* line = words; line != words + kPlaneChunkWords; line += kPanelColumns) {
          Index plane = 0;
          GPTKERN_KEEP_LOOP
          for (const Word* end = input + kPlanes; input != end; ++input, plane += plane_words) {
            for (int p = 0; p < kPrefetches; ++p) {
              prefetch<2>(ahead.address + p * step + plane * sizeof(Word));
            }
            // Many rows find the weights in the second-level cache, and want them in the first.
            for (int w = 0; Rows > 1 && part == 0 && w < kVectors * kLanes; w += kChunkWords) {
              prefetch<1>(address_of(line + plane) + (kPlaneChunkWords + w) * sizeof(Word));
            }
            add_step<Dot>(sums, input, line + plane, part);
          }
          ahead.address += kPrefetches * step;
        }
      }
    }

    GPTKERN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      GPTKERN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        store(out + r * kPanelColumns + column + v * kLanes, sums[r][v]);
      }
    }
  }
}

template <class Dot, int Rows = kTileRows, class... Arguments>
inline void multiply_rows(Index rows, Arguments... arguments) {
  if (rows == Rows) return multiply_tile<Dot, Rows>(arguments...);
  if constexpr (Rows > 1) multiply_rows<Dot, Rows - 1>(rows, arguments...);
}

// Scales, bias, activation and residual, applied to a tile's sums before they leave the core.
// `row` and `column` are the tile's place in the block.
template <class Dot>
inline void finish_tile(const Weights& weights, const Inputs& inputs, const Block& block,
                        const Output& output, const Word* sums, Index row, Index rows,
                        Index column) {
  const RowFacts* facts = inputs.facts + block.first_row + row;
  for (const Index end = column + kPanelColumns; column < end; column += kLanes, sums += kLanes) {
    const Index left = output.columns - column;
    if (left <= 0) break;
    const Floats bias = output.bias ? load(output.bias + column, left) : Floats{};
    float* out = output.data + row * output.stride + column;
    for (Index r = 0; r < rows; ++r, out += output.stride) {
      Floats value = load(sums + r * kPanelColumns);
      if constexpr (Dot::kDepth == 4) {
        const Index at = block.first_panel * kPanelColumns + column;
        const Ints exact = Ints(Words(value) - load<Words>(weights.sums + at) * Dot::kBias);
        value = __builtin_convertvector(exact, Floats) * load(weights.scales + at) * facts[r].scale;
      }
      value = activate(value + bias + facts[r].offset, output.activation);
      store(out, output.accumulate ? load(out, left) + value : value, left);
    }
  }
}

template <class Dot>
inline void multiply_block(const Weights weights, const Inputs inputs, const Block block,
                           const Output output, Word* scratch) {
  const Index tiles = (block.rows + kTileRows - 1) / kTileRows;
  // A single tile reads each weight once, so it has nothing to keep in a cache.
  const Index block_chunks = tiles == 1 ? weights.chunks : kBlockChunks / Dot::kParts;
  const auto panel_at = [&](Index panel, Index chunk) {
    const Index words = ((block.first_panel + panel) * weights.chunks + chunk) * kPlaneChunkWords;
    return address_of(weights.words) + words * sizeof(Word);
  };
  alignas(64) Word patch[kTileRows * kPanelColumns];

  Index chunk = 0;
  do {
    const Index chunks = lesser(block_chunks, weights.chunks - chunk);
    const bool last = chunk + chunks == weights.chunks;
    for (Index panel = 0; panel < block.panels; ++panel) {
      // While many tiles reuse this piece of the weights, each fetches its share of the next.
      const std::uintptr_t piece = panel_at(panel, chunk);
      Prefetch ahead{panel + 1 < block.panels ? panel_at(panel + 1, chunk)
                     : last                   ? panel_at(panel + 1, 0)
                                              : panel_at(0, chunk + chunks),
                     (Index{sizeof(Word)} * kPanelColumns / tiles + 3) & ~3};
      if (tiles == 1) ahead.address = piece + kStreamDistance;

      for (Index row = 0; row < block.rows; row += kTileRows) {
        const Index rows = lesser(kTileRows, block.rows - row);
        const Word* input = input_row<Dot>(inputs, weights.chunks, block.first_row + row) +
                            chunk * Dot::kParts * kTileChunkWords;
        Word* partial = scratch + (panel * block.rows + row) * kPanelColumns;
        multiply_rows<Dot>(rows, input, reinterpret_cast<const Word*>(piece), weights.plane_words,
                           chunks, chunk > 0 ? partial : nullptr, last ? patch : partial, ahead);
        ahead.address += ahead.step * chunks * kChunkWords / kPlanes;
        if (!last) continue;
        finish_tile<Dot>(weights, inputs, block, output, patch, row, rows, panel * kPanelColumns);
      }
    }
    chunk += chunks;
  } while (chunk < weights.chunks);
}

inline void multiply(const Weights& weights, const Inputs& inputs, const Block& block,
                     const Output& output, Word* scratch) {
  with_dot(weights.dtype,
           [&]<class Dot>(Dot) { multiply_block<Dot>(weights, inputs, block, output, scratch); });
}

}  // namespace gptkern::cpu::GPTKERN_ISA
