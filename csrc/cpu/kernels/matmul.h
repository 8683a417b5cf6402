// One task of the matmul, for all number types and for one row or many: takes its tiles in an order
// that suits the caches, and writes their sums out.
#pragma once

#include "cpu/kernels/gelu.h"
#include "cpu/kernels/tile.h"

namespace gptkern::cpu::GPTKERN_ISA {

// Scales, bias, activation and residual, applied to one panel of a tile's sums before they leave
// the core. `row` and `column` are its place in the block. A `Plain` one is whole and has no
// activation, which leaves little enough to keep in registers.
template <class Dot, int Panels, bool Plain>
inline void finish_panel(const PackedView& weights, const Inputs& inputs, const Block& block,
                         const Output& output, const Word* sums, Index row, Index rows,
                         Index column) {
  const RowFacts* facts = inputs.facts + block.first_row + row;
  const Index stride = output.stride;
  const bool accumulate = output.accumulate;
  if constexpr (Plain) rows = kTileRows;
  for (const Index end = column + kPanelColumns; column < end; column += kLanes, sums += kLanes) {
    const Index left = Plain ? kLanes : output.columns - column;
    if (left <= 0) break;
    const Floats bias = output.bias ? load(output.bias + column, left) : Floats{};
    [[maybe_unused]] const Index at = block.first_panel * kPanelColumns + column;
    float* out = output.data + row * stride + column;
    for (Index r = 0; r < rows; ++r, out += stride) {
      Floats value = load(sums + r * Panels * kPanelColumns);
      if constexpr (Dot::kType == DType::int16) {
        value *= load(weights.scales + at) * facts[r].scale;
      } else if constexpr (Dot::kType == DType::int8) {
        const Ints exact = Ints(Words(value) - load<Words>(weights.sums + at) * Dot::kBias);
        value = to_floats(exact) * load(weights.scales + at) * facts[r].scale;
      }
      value = value + bias + facts[r].offset;
      if constexpr (!Plain) value = activate(value, output.activation);
      store(out, accumulate ? load(out, left) + value : value, left);
    }
  }
}

// The weights that all of a block's rows use before any others: a few chunks of a tile's panels.
struct Piece {
  Index panel;  // in the block
  Index chunk, chunks;
};

inline std::uintptr_t weights_at(const PackedView& weights, Index panel, Index chunk) {
  return address_of(weights.words) +
         (panel * weights.chunks + chunk) * kPlaneChunkWords * sizeof(Word);
}

template <class Dot, int Panels>
inline void multiply_piece(const PackedView weights, const Inputs inputs, const Block block,
                           const Output output, const Piece piece, Word* scratch) {
  constexpr Index kColumns = Panels * kPanelColumns;
  const Strides strides{weights.plane_words, weights.chunks * kPlaneChunkWords};
  const Index panel = block.first_panel + piece.panel, first_column = piece.panel * kPanelColumns;
  const Index end = piece.chunk + piece.chunks;
  const bool last = end == weights.chunks;
  const std::uintptr_t next_piece = piece.panel + Panels < block.panels
                                        ? weights_at(weights, panel + Panels, piece.chunk)
                                    : last ? weights_at(weights, panel + Panels, 0)
                                           : weights_at(weights, block.first_panel, end);
  Prefetch ahead = Prefetch::of_piece(weights_at(weights, panel, piece.chunk), next_piece,
                                      (block.rows + kTileRows - 1) / kTileRows);

  for (Index row = 0; row < block.rows; row += kTileRows) {
    const Index rows = lesser(kTileRows, block.rows - row);
    const Word* input = input_row<Dot>(inputs, weights.chunks, block.first_row + row);
    // With a single piece of depth, every tile can use the same few cache lines.
    Word* totals =
        scratch + (piece.chunks < weights.chunks ? first_column * block.rows + row * kColumns : 0);
    for (Index offset = 0; last && offset < kColumns; offset += kPanelColumns) {
      prefetch_finish(weights, block, output, row, rows, first_column + offset);
    }
    Index at = piece.chunk;
    do {
      const Index run = lesser(kTileChunks<Dot>, end - at);
      multiply_rows<Dot, Panels>(rows, input + at * Dot::kParts * kTileChunkWords,
                                 reinterpret_cast<const Word*>(weights_at(weights, panel, at)),
                                 strides, run, totals, at == 0, ahead);
      ahead.skip_chunks(run);
      at += run;
    } while (at < end);
    for (Index offset = 0; last && offset < kColumns; offset += kPanelColumns) {
      const Index column = first_column + offset;
      if (rows == kTileRows && column + kPanelColumns <= output.columns &&
          output.activation == Activation::none) {
        finish_panel<Dot, Panels, true>(weights, inputs, block, output, totals + offset, row, rows,
                                        column);
      } else {
        finish_panel<Dot, Panels, false>(weights, inputs, block, output, totals + offset, row, rows,
                                         column);
      }
    }
  }
}

template <class Dot>
inline void multiply_block(const PackedView& weights, const Inputs& inputs, const Block& block,
                           const Output& output, Word* scratch) {
  // A single tile reads each weight once, so it has nothing to keep in a cache. It takes one whole
  // panel after another, in the order of memory.
  const bool single = block.rows <= kTileRows;
  const Index block_chunks = single ? weights.chunks : kBlockChunks / Dot::kParts;
  Index chunk = 0;
  do {
    const Index chunks = lesser(block_chunks, weights.chunks - chunk);
    Index panel = 0;
    if constexpr (kTilePanels > 1) {
      for (; !single && panel + kTilePanels <= block.panels; panel += kTilePanels) {
        multiply_piece<Dot, kTilePanels>(weights, inputs, block, output, {panel, chunk, chunks},
                                         scratch);
      }
    }
    for (; panel < block.panels; ++panel) {
      multiply_piece<Dot, 1>(weights, inputs, block, output, {panel, chunk, chunks}, scratch);
    }
    chunk += chunks;
  } while (chunk < weights.chunks);
}

inline void multiply(const PackedView& weights, const Inputs& inputs, const Block& block,
                     const Output& output, Word* scratch) {
  with_dot(weights.dtype,
           [&]<class Dot>(Dot) { multiply_block<Dot>(weights, inputs, block, output, scratch); });
}

}  // namespace gptkern::cpu::GPTKERN_ISA
