// One task of the matmul, for all number types and for one row or many: takes its tiles in an order
// that suits the caches, and writes their sums out.
//
// Read it from the bottom: multiply > multiply_block > multiply_piece, and then in tile.h
// multiply_rows > multiply_tile > add_chunk > add_step > Dot::add.
#pragma once

#include "cpu/kernels/gelu.h"
#include "cpu/kernels/tile.h"

namespace gptkern::cpu::GPTKERN_ISA {

// All that one task is given.
struct Task {
  const Format& format;
  PackedLeft left;
  PackedRight right;
  Block block;
  Output output;
  Word* scratch;
};

// Scales, bias, activation and residual, applied to one panel of a tile's sums before they leave
// the core. `row` and `column` are its place in the block. A `Plain` one is whole and has no
// activation, which leaves little enough to keep in registers.
template <class Dot, int Panels, bool Plain>
inline void finish_panel(const Task& task, const Word* sums, Index row, Index rows, Index column) {
  const PackedRight& weights = task.right;
  const Output& output = task.output;
  const RowScaling* scaling = task.left.rows + task.block.first_row + row;
  const Index stride = output.stride;
  const bool accumulate = output.accumulate;
  if constexpr (Plain) rows = kTileRows;
  for (const Index end = column + kPanelColumns; column < end; column += kLanes, sums += kLanes) {
    const Index left = Plain ? kLanes : output.columns - column;
    if (left <= 0) break;
    const Floats bias = output.bias ? load(output.bias + column, left) : Floats{};
    [[maybe_unused]] const Index at = task.block.first_panel * kPanelColumns + column;
    float* out = output.data + row * stride + column;
    for (Index r = 0; r < rows; ++r, out += stride) {
      Floats value = load(sums + r * Panels * kPanelColumns);
      if constexpr (Dot::kType == DType::int16) {
        value *= load(weights.scales + at) * scaling[r].scale;
      } else if constexpr (Dot::kType == DType::int8) {
        const Ints exact = Ints(Words(value) - load<Words>(weights.sums + at) * Dot::kBias);
        value = to_floats(exact) * load(weights.scales + at) * scaling[r].scale;
      } else if constexpr (kPaired<Dot>) {
        value -= load(weights.sums + at) + scaling[r].pairs;
        value = value * load(weights.scales + at) * scaling[r].scale;
      }
      value = value + bias + scaling[r].offset;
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

template <class Dot, int Panels>
inline void multiply_piece(const Task task, const Piece piece) {
  constexpr Index kColumns = Panels * kPanelColumns;
  const Block& block = task.block;
  const Index all_chunks = task.format.chunks;
  const Strides strides{task.right.plane_words, all_chunks * kPlaneChunkWords};
  const auto weights_at = [&](Index panel, Index chunk) {
    return address_of(task.right.words) +
           (panel * strides.panel + chunk * kPlaneChunkWords) * sizeof(Word);
  };
  const Index panel = block.first_panel + piece.panel, first_column = piece.panel * kPanelColumns;
  const Index end = piece.chunk + piece.chunks;
  const bool last = end == all_chunks;
  const std::uintptr_t next_piece = piece.panel + Panels < block.panels
                                        ? weights_at(panel + Panels, piece.chunk)
                                    : last ? weights_at(panel + Panels, 0)
                                           : weights_at(block.first_panel, end);
  Prefetch ahead = Prefetch::of_piece(weights_at(panel, piece.chunk), next_piece,
                                      (block.rows + kTileRows - 1) / kTileRows);

  for (Index row = 0; row < block.rows; row += kTileRows) {
    const Index rows = lesser(kTileRows, block.rows - row);
    const Word* input = left_row<Dot>(task.left.words, all_chunks, block.first_row + row);
    // With a single piece of depth, every tile can use the same few cache lines.
    Word* totals =
        task.scratch + (piece.chunks < all_chunks ? first_column * block.rows + row * kColumns : 0);
    for (Index offset = 0; last && offset < kColumns; offset += kPanelColumns) {
      prefetch_finish(task.right, block, task.output, row, rows, first_column + offset);
    }
    Index at = piece.chunk;
    do {
      const Index run = lesser(kTileChunks<Dot>, end - at);
      multiply_rows<Dot, Panels>(rows, input + at * Dot::kParts * kTileChunkWords,
                                 reinterpret_cast<const Word*>(weights_at(panel, at)), strides, run,
                                 totals, at == 0, ahead);
      ahead.skip_chunks(run);
      at += run;
    } while (at < end);
    for (Index offset = 0; last && offset < kColumns; offset += kPanelColumns) {
      const Index column = first_column + offset;
      if (rows == kTileRows && column + kPanelColumns <= task.output.columns &&
          task.output.activation == Activation::none) {
        finish_panel<Dot, Panels, true>(task, totals + offset, row, rows, column);
      } else {
        finish_panel<Dot, Panels, false>(task, totals + offset, row, rows, column);
      }
    }
  }
}

template <class Dot>
inline void multiply_block(const Task& task) {
  // A single tile reads each weight once, so it has nothing to keep in a cache. It takes one whole
  // panel after another, in the order of memory.
  const Index all_chunks = task.format.chunks, panels = task.block.panels;
  const bool single = task.block.rows <= kTileRows;
  const Index block_chunks = single ? all_chunks : kPieceChunks<Dot>;
  Index chunk = 0;
  do {
    const Index chunks = lesser(block_chunks, all_chunks - chunk);
    Index panel = 0;
    if constexpr (kTilePanels > 1) {
      for (; !single && panel + kTilePanels <= panels; panel += kTilePanels) {
        multiply_piece<Dot, kTilePanels>(task, {panel, chunk, chunks});
      }
    }
    for (; panel < panels; ++panel) multiply_piece<Dot, 1>(task, {panel, chunk, chunks});
    chunk += chunks;
  } while (chunk < all_chunks);
}

inline void multiply(const Format& format, const PackedLeft& left, const PackedRight& right,
                     const Block& block, const Output& output, Word* scratch) {
  const Task task{format, left, right, block, output, scratch};
  with_dot(format, [&]<class Dot>(Dot) { multiply_block<Dot>(task); });
}

}  // namespace gptkern::cpu::GPTKERN_ISA
