// One 128 x 128 tile of in @ weight.T, left in the registers of a block of four warps.
//
// A stage is 128 bytes of k for both operands: 32 KB. Three of them fit a multiprocessor twice, so
// one block's barriers and epilogue hide behind the other's arithmetic. Plain multiply-adds, mma
// and wgmma all leave the sums in the same places, and so share the loop and the epilogues.
#pragma once

#include "cuda/kernels/swizzle.h"

namespace gptkern::cuda {

constexpr int kTileThreads = 128;
constexpr int kStages = 3;
constexpr int kOperandChunks = kTile * kRowChunks;

inline Grid tile_grid(Index tiles) {
  return {tiles, kTileThreads, kStages * 2 * kOperandChunks * sizeof(uint4)};
}

// A thread holds 4 rows by 32 columns, in runs of 8. Four neighbouring lanes hold whole rows.
struct Tile {
  float sums[2][16][4];

  GPTKERN_DEVICE float& at(int r, int c) { return sums[r / 2][c / 2][r % 2 * 2 + c % 2]; }

  GPTKERN_DEVICE static int row(int r) {
    return r / 2 * 64 + warp_index() * 16 + r % 2 * 8 + lane_index() / 4;
  }
  GPTKERN_DEVICE static int column(int c) { return c / 8 * 32 + lane_index() % 4 * 8 + c % 8; }

  template <class Visit>
  GPTKERN_DEVICE void each(Visit visit) {
#pragma unroll
    for (int r = 0; r < 4; ++r) {
#pragma unroll
      for (int c = 0; c < 32; ++c) visit(at(r, c), r, c);
    }
  }

  GPTKERN_DEVICE void add_bias(const float* bias) {
#pragma unroll
    for (int c = 0; c < 32; c += 8) {
      const Eight<float> run = load_eight(bias + column(c));
#pragma unroll
      for (int i = 0; i < 32; ++i) at(i / 8, c + i % 8) += run[i % 8];
    }
  }
};

// Where a block's tile starts.
struct Corner {
  Index row, column;
};

// Neighbouring blocks walk the smaller operand, which stays in L2 while the larger streams by once.
GPTKERN_DEVICE Corner tile_corner(Index rows, Index columns) {
  const unsigned count = ceil_div(rows < columns ? rows : columns, kTile);
  const Index fast = blockIdx.x % count, slow = blockIdx.x / count;
  return rows < columns ? Corner{fast * kTile, slow * kTile} : Corner{slow * kTile, fast * kTile};
}

// Tensor cores give a lane 2 columns of every 8. Staging the weight's rows in this order makes
// those 8 of every 32 instead, enough for a 16-byte store.
GPTKERN_DEVICE int weight_row(int slot) {
  return (slot & ~30) | (slot & 6) << 2 | (slot & 24) >> 2;
}

// Each multiply_stage() calls `refill` once, at the moment when its copies cost least.
template <class Refill>
GPTKERN_DEVICE void multiply_stage(float, Tile& tile, const uint4* in, const uint4* weight,
                                   Refill refill) {
  refill();
#pragma unroll 1
  for (int chunk = 0; chunk < kRowChunks; ++chunk) {
    uint4 left[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) left[r] = in[swizzled(Tile::row(r), chunk)];
#pragma unroll
    for (int c = 0; c < 32; ++c) {
      const uint4 right =
          weight[c / 2 * 8 * kRowChunks + swizzled(lane_index() % 4 * 2 + c % 2, chunk)];
#pragma unroll
      for (int r = 0; r < 4; ++r) tile.at(r, c) = dot_chunks(left[r], right, tile.at(r, c));
    }
  }
}

template <class Refill>
GPTKERN_DEVICE void multiply_stage(BFloat16, Tile& tile, const uint4* in, const uint4* weight,
                                   Refill refill) {
  if (has_wgmma()) {
    const auto pin_sums = [&] { tile.each([](float& sum, int, int) { pin(sum); }); };
    pin_sums();
    begin_wgmma();
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      wgmma(tile.sums[0], describe(in, 0, k), describe(weight, 0, k));
      wgmma(tile.sums[1], describe(in, 64, k), describe(weight, 0, k));
    }
    commit_wgmma();
    refill();
    wait_for_wgmma();
    pin_sums();
    return;
  }
  refill();
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int row = warp_index() * 16;
    const uint4 left[2] = {load_left(in, row, k), load_left(in, 64 + row, k)};
#pragma unroll
    for (int n = 0; n < 16; n += 2) {
      const uint4 right = load_right(weight, 8 * n, k);
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        mma(tile.sums[m][n], left[m], right.x, right.y);
        mma(tile.sums[m][n + 1], left[m], right.z, right.w);
      }
    }
  }
}

// Both operands point at the first of 128 rows of `stride` values.
template <class T>
GPTKERN_DEVICE void multiply_tile(Tile& tile, const T* in, const T* weight, int stride) {
  uint4* const stages = shared_memory<uint4>();
  const Index row_chunks = stride / (16 / int{sizeof(T)});
  const int steps = row_chunks / kRowChunks;
  // Eight lanes copy a row's 128 bytes, and the block 16 rows at a time.
  const int row = thread_index() / 8, chunk = thread_index() % 8;
  const uint4* next_in = reinterpret_cast<const uint4*>(in) + row * row_chunks + chunk;
  const uint4* next_weight =
      reinterpret_cast<const uint4*>(weight) + weight_row(row) * row_chunks + chunk;

  const auto fetch = [&](int step) {
    if (step < steps) {
      uint4* to = stages + step % kStages * 2 * kOperandChunks + swizzled(row, chunk);
#pragma unroll
      for (int i = 0; i < kTile; i += 16) {
        copy_async(to + i * kRowChunks, next_in + i * row_chunks);
        copy_async(to + i * kRowChunks + kOperandChunks, next_weight + weight_row(i) * row_chunks);
      }
      next_in += kRowChunks;
      next_weight += kRowChunks;
    }
    commit_copies();
  };

#pragma unroll
  for (int step = 0; step < kStages - 1; ++step) fetch(step);
  tile.each([](float& sum, int, int) { sum = 0; });
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<kStages - 2>();
    if (sizeof(T) == 2 && has_wgmma()) publish_to_wgmma();
    // Past this, the step's stage is whole, and nobody still reads the one that is refilled.
    __syncthreads();
    const uint4* stage = stages + step % kStages * 2 * kOperandChunks;
    multiply_stage(T{}, tile, stage, stage + kOperandChunks, [&] { fetch(step + kStages - 1); });
  }
}

}  // namespace gptkern::cuda
