// How the tiled products and decoding attention divide their work into blocks. It is plain C++, so
// that a test with no GPU can work out how well they fill a card.
#pragma once

#include <algorithm>

#include "cuda/matrix.h"

namespace gptkern::cuda {

constexpr int kSmallTile = 64;
constexpr int kTileThreads = 128;
constexpr int kStages = 3;
constexpr int kStepBytes = 128;  // of each row of both operands, in one stage
constexpr int kMostSplits = 8;

// A small tile takes 48 KB, so two or more share a multiprocessor on every card, and one's barriers
// hide behind another's arithmetic. A large one takes 96 KB: two fit on an H100, but only one on an
// A100 or an RTX 4090.
constexpr Grid tile_grid(int size, Index blocks) {
  return {blocks, kTileThreads, Index{kStages} * 2 * size * kStepBytes};
}

// A split costs a second kernel, which the last quarter of an H100 is not worth.
constexpr Index enough_blocks(Index multiprocessors) {
  return std::min<Index>(multiprocessors, 100);
}

// Only fewer tiles than that are split, so their blocks are fewer than twice that.
constexpr Index most_split_sums(Index multiprocessors) {
  return 2 * enough_blocks(multiprocessors) * kSmallTile * kSmallTile;
}

struct Tiling {
  int size;    // kTile or kSmallTile
  int splits;  // the blocks that share a tile, each with its own part of k
  Grid grid;
};

// A large tile reads half as much for the same arithmetic, but only pays if it fills the card.
constexpr Tiling choose_tiling(Index rows, Index columns, Index row_bytes, Index multiprocessors) {
  const auto tiles = [&](int size) { return ceil_div(rows, size) * ceil_div(columns, size); };
  if (rows > kSmallTile && tiles(kTile) >= multiprocessors) {
    return {kTile, 1, tile_grid(kTile, tiles(kTile))};
  }
  constexpr Index kLeastSteps = 2;
  const Index wanted = ceil_div(enough_blocks(multiprocessors), tiles(kSmallTile));
  const Index possible = row_bytes / kStepBytes / kLeastSteps;
  const int splits = std::clamp<Index>(std::min(wanted, possible), 1, kMostSplits);
  return {kSmallTile, splits, tile_grid(kSmallTile, tiles(kSmallTile) * splits)};
}

// GPT-2's at every size. Other heads take the general kernel.
constexpr int kFastHeadDim = 64;
constexpr int kDecodeWarps = 8;

// Each warp's share of one head's softmax.
struct DecodeShares {
  float tops[kDecodeWarps], sums[kDecodeWarps];
  float outs[kDecodeWarps][kFastHeadDim];
};

constexpr Grid decode_attention_grid(Index sequences, Index heads) {
  return {sequences * heads, 32 * kDecodeWarps, sizeof(DecodeShares)};
}

}  // namespace gptkern::cuda
