// What the matmul asks of memory ahead of time. None of it changes a result.
#pragma once

#include "cpu/kernels/dot.h"

namespace gptkern::cpu::GPTKERN_ISA {

// How often a tile asks for the weights that come next.
enum class Fetch { each_word, each_line, never };

// Weights to ask for during a tile: `step` bytes of a plane for each word read from it.
struct Prefetch {
  std::uintptr_t address;
  Index step;

  // A single tile streams through its piece of the weights, and asks a little ahead of itself.
  // While many tiles reuse a piece, each fetches its share of the next one.
  static Prefetch of_piece(std::uintptr_t piece, std::uintptr_t next_piece, Index tiles) {
    return {tiles == 1 ? piece + kTuning.stream_bytes : next_piece,
            (Index{sizeof(Word)} * kPanelColumns / tiles + 3) & ~3};
  }

  Index chunk_bytes() const { return step * (kChunkWords / kPlanes); }

  void skip_chunks(Index chunks) { address += chunks * chunk_bytes(); }

  // Before a chunk: asks for the lines that begin in its share.
  [[gnu::always_inline]] void fetch_lines(int panels, Strides strides) const {
    GPTKERN_KEEP_LOOP
    for (auto line = (address + kCacheLine - 1) & -kCacheLine; line < address + chunk_bytes();
         line += kCacheLine) {
      for (Index panel = 0; panel < panels; ++panel) {
        for (Index p = 0; p < kPlanes; ++p) {
          prefetch<2>(line + (panel * strides.panel + p * strides.plane) * sizeof(Word));
        }
      }
    }
  }

  // Asks for the share of some of a chunk's words. A lone tile then asks for each line just once,
  // and at the pace at which it reads: asking for some twice slows it by a fifth.
  template <int Count>
  [[gnu::always_inline]] void fetch_words(std::size_t first, Index plane) const {
    GPTKERN_UNROLL
    for (int i = 0; i < Count; ++i) {
      const std::size_t word = first + i;
      const std::uintptr_t at =
          address + word / kPlanes * step + word % kPlanes * plane * sizeof(Word);
      prefetch<2>(at);
      prefetch<2>(at + static_cast<std::size_t>(step) / 2);
    }
  }

  // Asks at once for all that a tile would ask for during these chunks.
  [[gnu::always_inline]] void fetch_chunks(Index chunks, Index plane) const {
    for (Index at = 0; at < chunks * chunk_bytes(); at += kCacheLine) {
      for (Index p = 0; p < kPlanes; ++p) prefetch<2>(address + at + p * plane * sizeof(Word));
    }
  }
};

// Asks for what finish_panel() will touch, which is too scattered for the processor to foresee.
[[gnu::always_inline]] inline void prefetch_finish(const PackedRight& weights, const Block& block,
                                                   const Output& output, Index row, Index rows,
                                                   Index column) {
  const auto prefetch_panel = [](const void* values, Index at) __attribute__((always_inline)) {
    prefetch<2>(address_of(values) + at * sizeof(Word));
    prefetch<2>(address_of(values) + (at + kChunkWords) * sizeof(Word));
  };
  for (Index r = row; r < row + rows; ++r) prefetch_panel(output.data, r * output.stride + column);
  if (row > 0) return;
  if (output.bias) prefetch_panel(output.bias, column);
  if (weights.sums) prefetch_panel(weights.sums, block.first_panel * kPanelColumns + column);
  if (weights.scales) prefetch_panel(weights.scales, block.first_panel * kPanelColumns + column);
}

}  // namespace gptkern::cpu::GPTKERN_ISA
