// The matmul, for all number types and for one row or many.
//
// Every output is the same sequence of multiply-adds along the channels, whatever tile it falls in.
// That is why neither the threads nor the batch can change a bit of it.
#pragma once

#include "cpu/kernels/dot.h"
#include "cpu/kernels/gelu.h"
#include "cpu/kernels/prefetch.h"

namespace gptkern::cpu::GPTKERN_ISA {

// A tile spans as many panels as its registers hold: two with AVX-512, and otherwise one at most.
constexpr int kTilePanels = tile_vectors(kTileRows, 2 * kPanelVectors) > kPanelVectors ? 2 : 1;
// 768 words of input: a tile's rows stay in the first-level cache, and up to 96 KB of a panel in
// the second while the rows go by.
constexpr Index kBlockChunks = 48;
// Sums start afresh after a run of this many chunks, and are added to a total. One chain of 3,072
// float32 terms would round four times as far from the truth, and int16's sums would overflow.
template <class Dot>
constexpr Index kRunChunks = Dot::kType == DType::float32 ? 8
                             : Dot::kType == DType::int16 ? kInt16Run / (2 * kChunkWords)
                                                          : kBlockChunks / Dot::kParts;
// One call of the tile is one run, except that int16's runs are too short to pay for a call each.
template <class Dot>
constexpr Index kTileChunks = Dot::kType == DType::int16 ? kBlockChunks : kRunChunks<Dot>;

// Totals are floats, but for int8, whose integers have room for all runs.
template <class Dot>
inline void add_to_total(typename Dot::Sums sums, bool first, Word* total) {
  if constexpr (Dot::kType == DType::int8) {
    store(total, first ? sums : load<typename Dot::Sums>(total) + sums);
  } else {
    store(total, first ? to_floats(sums) : load(total) + to_floats(sums));
  }
}

// One chunk of depth, which is a step for each word and part.
template <class Dot, int Panels, Fetch When, int Rows, int Vectors>
[[gnu::always_inline]] inline void add_chunk(typename Dot::Sums (&sums)[Rows][Vectors],
                                             const Word*& input, const Word* words, Strides strides,
                                             Prefetch& ahead) {
  // A word of depth is two cache lines, and is visited once for each part and group of columns.
  constexpr int kVisits = Panels * kPanelVectors / Vectors * Dot::kParts;
  constexpr int kPrefetches = kVisits == 1 ? 2 : 1;
  const Index step = static_cast<std::size_t>(ahead.step) / (kVisits * kPrefetches);
  const auto add_word = [&](const Word* word, const Word* line, Index offset,
                            int part) __attribute__((always_inline)) {
    for (int panel = 0; When == Fetch::each_word && panel < Panels; ++panel) {
      const Index at = offset + panel * strides.panel;
      for (int p = 0; p < kPrefetches; ++p) {
        prefetch<2>(ahead.address + p * step + at * sizeof(Word));
      }
      // Many rows find the weights in the second-level cache, and want them in the first.
      for (int w = 0; Rows > 1 && part == 0 && w < Vectors / Panels * kLanes; w += kChunkWords) {
        prefetch<1>(address_of(line + at) + (kPlaneChunkWords + w) * sizeof(Word));
      }
    }
    add_step<Dot>(sums, word, line + offset, part, strides.panel);
  };
  if constexpr (When == Fetch::each_line) ahead.fetch_new_line(Panels, strides);
  GPTKERN_UNROLL
  for (int part = 0; part < Dot::kParts; ++part, input += kTileChunkWords - kChunkWords) {
    GPTKERN_KEEP_LOOP
    for (const Word* line = words; line != words + kPlaneChunkWords; line += kPanelColumns) {
      Index offset = 0;
      // These AVX2 steps are so short that a loop's own instructions slow them by up to a tenth.
      // Clang's loop is slow for the types with two parts as well.
      if constexpr (kLanes == 8 && Rows > 2 && (Dot::kParts == 1 || kClang)) {
        GPTKERN_UNROLL
        for (int p = 0; p < kPlanes; ++p, offset += strides.plane)
          add_word(input++, line, offset, part);
      } else {
        GPTKERN_KEEP_LOOP
        for (const Word* end = input + kPlanes; input != end; offset += strides.plane) {
          add_word(input++, line, offset, part);
        }
      }
      ahead.address += kPrefetches * step;
    }
  }
}

// The inner loop: the sums of Rows x Panels, held in registers. After a run they are added to
// `totals`, or replace them if the run is the `first`.
template <class Dot, int Rows, int Panels, Fetch When = Fetch::each_word>
[[gnu::noinline]] void multiply_tile(const Word* inputs, const Word* panel, Strides strides,
                                     Index chunks, Word* totals, bool first, Prefetch ahead) {
  using Sums = typename Dot::Sums;
  constexpr int kColumns = Panels * kPanelColumns;
  constexpr int kVectors = tile_vectors(Rows, Panels * kPanelVectors);
  GPTKERN_KEEP_LOOP
  for (int column = 0; column < kColumns; column += kVectors * kLanes) {
    const Word* input = inputs;
    const Word* words = panel + column;
    Index chunk = 0;
    do {
      const bool replace = first && chunk == 0;
      Sums sums[Rows][kVectors];
      clear(sums);
      for (const Index end = lesser(chunks, chunk + kRunChunks<Dot>); chunk < end;
           ++chunk, words += kPlaneChunkWords) {
        add_chunk<Dot, Panels, When>(sums, input, words, strides, ahead);
      }
      GPTKERN_UNROLL
      for (int r = 0; r < Rows; ++r) {
        GPTKERN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          add_to_total<Dot>(sums[r][v], replace, totals + r * kColumns + column + v * kLanes);
        }
      }
    } while (kTileChunks<Dot> > kRunChunks<Dot> && chunk < chunks);
  }
}

// Among many tiles, one's share of the next weights is a few cache lines. Asking at each word would
// ask for the same line again and again, which the fullest loops have no time for.
template <class Dot, int Panels>
inline void multiply_whole_tile(const Word* inputs, const Word* panel, Strides strides,
                                Index chunks, Word* totals, bool first, Prefetch ahead) {
  if constexpr (Panels > 1) {
    if (ahead.chunk_bytes() <= kLineBytes) {
      return multiply_tile<Dot, kTileRows, Panels, Fetch::each_line>(inputs, panel, strides, chunks,
                                                                     totals, first, ahead);
    }
  } else if constexpr (kLanes == 8 && Dot::kType == DType::int16) {
    if (ahead.step <= kSmallShare) {
      ahead.fetch_chunks(chunks, strides.plane);
      return multiply_tile<Dot, kTileRows, Panels, Fetch::never>(inputs, panel, strides, chunks,
                                                                 totals, first, ahead);
    }
  }
  multiply_tile<Dot, kTileRows, Panels>(inputs, panel, strides, chunks, totals, first, ahead);
}

template <class Dot, int Panels, int Rows = kTileRows - 1, class... Arguments>
inline void multiply_rows(Index rows, Arguments... arguments) {
  if (rows == kTileRows) return multiply_whole_tile<Dot, Panels>(arguments...);
  if (rows == Rows) return multiply_tile<Dot, Rows, Panels>(arguments...);
  if constexpr (Rows > 1) multiply_rows<Dot, Panels, Rows - 1>(rows, arguments...);
}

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
