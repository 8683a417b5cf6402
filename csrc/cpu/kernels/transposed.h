// x @ W^T, read from a float32 W that was packed for x @ W: the way back, without a second copy.
//
// A panel's vectors run along W's columns, which is the axis that this product sums. So the two
// sides change roles: each weight is broadcast, and the vectors run across the rows of x.
#pragma once

#include "cpu/kernels/dot.h"

namespace gptkern::cpu::GPTKERN_ISA {

// A tile has this many of W's channels, and two vectors of sums for each.
constexpr int kTileChannels = kRegisters / 4;
// The weights that are asked for lie this many channels ahead: 2 KB in each of a run's panels. They
// go to the first-level cache; through the second, 16 rows took as long as 32.
constexpr Index kChannelsAhead = 16;

// Adds one run to `totals`. `x` and `totals` have a line of kPanelColumns for each column or
// channel.
template <int Vectors>
[[gnu::noinline]] void add_transposed_tile(const Word* words, Strides strides, Index columns,
                                           const float* x, float* totals, std::uintptr_t ahead) {
  Floats sums[kTileChannels][Vectors];
  clear(sums);
  for (Index column = 0; column < columns; column += kChunkWords) {
    const Index line = column / kPanelColumns * strides.panel + column % kPanelColumns;
    GPTKERN_UNROLL
    for (int k = 0; k < kTileChannels; ++k) {
      prefetch<1>(ahead + (line + word_at(k, strides.plane)) * sizeof(Word));
    }
    GPTKERN_KEEP_LOOP
    for (Index at = line; at < line + kChunkWords; ++at, x += kPanelColumns) {
      GPTKERN_UNROLL
      for (int k = 0; k < kTileChannels; ++k) {
        const Floats weight = splat(load<float>(words + at + word_at(k, strides.plane)));
        GPTKERN_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          sums[k][v] = fma(weight, load(x + v * kLanes), sums[k][v]);
        }
      }
    }
  }
  GPTKERN_UNROLL
  for (int k = 0; k < kTileChannels; ++k, totals += kPanelColumns) {
    GPTKERN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      store(totals + v * kLanes, load(totals + v * kLanes) + sums[k][v]);
    }
  }
}

// Turns the totals back into rows, and undoes the channels' equalising.
inline void finish_transposed(const Format& format, const TransposedBlock& block,
                              const float* totals) {
  for (Index row = 0; row < block.rows; row += kLanes) {
    const float* own =
        totals + row / kPanelColumns * block.channels * kPanelColumns + row % kPanelColumns;
    for (Index k = 0; k < block.channels; k += kLanes) {
      const Index channel = block.first_channel + k, left = format.channels - channel;
      if (left <= 0) break;
      Floats square[kLanes];
      GPTKERN_UNROLL
      for (int i = 0; i < kLanes; ++i) square[i] = load(own + (k + i) * kPanelColumns);
      transpose(square);
      const Floats factors = format.paired ? load(format.factors + channel) : splat(1.f);
      for (Index i = 0; i < lesser(kLanes, block.rows - row); ++i) {
        store(block.out + (row + i) * block.stride + channel, square[i] * factors, left);
      }
    }
  }
}

inline void multiply_transposed(const Format& format, const PackedRight& right,
                                const TransposedBlock& block, float* totals) {
  const Strides strides{right.plane_words, format.chunks * kPlaneChunkWords};
  const Index groups = (block.rows + kPanelColumns - 1) / kPanelColumns;
  __builtin_memset(totals, 0, groups * block.channels * kPanelColumns * sizeof(float));
  const auto offset_of = [&](Index column, Index k) {
    return column / kPanelColumns * strides.panel + word_at(block.first_channel + k, strides.plane);
  };
  const float* const* piece = block.pieces;
  for (Index column = 0; column < block.columns; column += kTransposedRun) {
    const Index columns = lesser(kTransposedRun, block.columns - column);
    for (Index row = 0; row < block.rows; row += kPanelColumns, ++piece) {
      const Index rows = lesser(kPanelColumns, block.rows - row);
      for (Index k = 0; *piece && k < block.channels; k += kTileChannels) {
        const Index next = k + kChannelsAhead;
        const Index ahead = next < block.channels
                                ? offset_of(column, next)
                                : offset_of(column + kTransposedRun, next - block.channels);
        for (Index lane = 0; lane < rows; lane += 2 * kLanes) {
          const auto add = rows - lane > kLanes ? add_transposed_tile<2> : add_transposed_tile<1>;
          add(right.words + offset_of(column, k), strides, columns, *piece + lane,
              totals + row * block.channels + k * kPanelColumns + lane,
              address_of(right.words) + ahead * sizeof(Word));
        }
      }
    }
  }
  finish_transposed(format, block, totals);
}

}  // namespace gptkern::cpu::GPTKERN_ISA
