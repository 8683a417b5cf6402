// One square tile of in @ weight.T, left in the registers of a block of four warps.
//
// Both operands pass through three stages in shared memory: while one is multiplied, copies fill
// the other two. Plain multiply-adds, mma and wgmma all leave the sums in the same places, and so
// share the loop and the epilogues.
#pragma once

#include "cuda/kernels/swizzle.h"

namespace gptkern::cuda {

static_assert(kStepBytes == kRowChunks * sizeof(uint4));

// A thread holds kRows by kColumns sums, in runs of 8. Four neighbouring lanes hold whole rows.
template <int kSize>
struct Tile {
  static constexpr int kBands = kSize / 64;  // of 64 rows, in which each warp has 16
  static constexpr int kRows = 2 * kBands, kColumns = kSize / 4;

  float sums[kBands][kSize / 8][4];

  GPTKERN_DEVICE float& at(int r, int c) { return sums[r / 2][c / 2][r % 2 * 2 + c % 2]; }

  GPTKERN_DEVICE static int row(int r) {
    return r / 2 * 64 + warp_index() * 16 + r % 2 * 8 + lane_index() / 4;
  }
  GPTKERN_DEVICE static int column(int c) { return c / 8 * 32 + lane_index() % 4 * 8 + c % 8; }

  template <class Visit>
  GPTKERN_DEVICE void each(Visit visit) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int c = 0; c < kColumns; ++c) visit(at(r, c), r, c);
    }
  }

  GPTKERN_DEVICE void pin_sums() {
    each([](float& sum, int, int) { pin(sum); });
  }

  GPTKERN_DEVICE void add_bias(const float* bias) {
#pragma unroll
    for (int c = 0; c < kColumns; c += 8) {
      const Eight<float> run = load_eight(bias + column(c));
#pragma unroll
      for (int i = 0; i < 8 * kRows; ++i) at(i / 8, c + i % 8) += run[i % 8];
    }
  }
};

// Where a block's tile starts.
struct Corner {
  Index row, column;
};

// Neighbouring tiles walk the smaller operand, which stays in L2 while the larger streams by once.
template <int kSize>
GPTKERN_DEVICE Corner tile_corner(unsigned tile, Index rows, Index columns) {
  const unsigned count = ceil_div(rows < columns ? rows : columns, kSize);
  const Index fast = tile % count, slow = tile / count;
  return rows < columns ? Corner{fast * kSize, slow * kSize} : Corner{slow * kSize, fast * kSize};
}

// Tensor cores give a lane 2 columns of every 8. Staging the weight's rows in this order makes
// those 8 of every 32 instead, enough for a 16-byte store.
GPTKERN_DEVICE int weight_row(int slot) {
  return (slot & ~30) | (slot & 6) << 2 | (slot & 24) >> 2;
}

// Each multiply_stage() calls `refill` once, as soon as nothing reads the stage before this one.
template <int kSize, class Refill>
GPTKERN_DEVICE void multiply_stage(float, Tile<kSize>& tile, const uint4* in, const uint4* weight,
                                   Refill refill) {
  constexpr int kRows = Tile<kSize>::kRows, kColumns = Tile<kSize>::kColumns;
  refill();
#pragma unroll 1
  for (int chunk = 0; chunk < kRowChunks; ++chunk) {
    uint4 left[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) left[r] = in[swizzled(tile.row(r), chunk)];
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const uint4 right =
          weight[c / 2 * 8 * kRowChunks + swizzled(lane_index() % 4 * 2 + c % 2, chunk)];
#pragma unroll
      for (int r = 0; r < kRows; ++r) tile.at(r, c) = dot_chunks(left[r], right, tile.at(r, c));
    }
  }
}

template <int kSize, class Refill>
GPTKERN_DEVICE void multiply_stage(BFloat16, Tile<kSize>& tile, const uint4* in,
                                   const uint4* weight, Refill refill) {
  constexpr int kBands = Tile<kSize>::kBands;
  if (has_wgmma()) {
    tile.pin_sums();
    begin_wgmma();
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int m = 0; m < kBands; ++m) {
        wgmma(tile.sums[m], describe(in, 64 * m, k), describe(weight, 0, k));
      }
    }
    commit_wgmma();
    // This stage's group stays in flight, so that the tensor cores never run dry. The wait speaks
    // only for this warp's part of the group before, and the barrier for the other warps'.
    wait_for_wgmma<1>();
    tile.pin_sums();
    __syncthreads();
    refill();
    return;
  }
  refill();
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    uint4 left[kBands];
#pragma unroll
    for (int m = 0; m < kBands; ++m) left[m] = load_left(in, 64 * m + warp_index() * 16, k);
#pragma unroll
    for (int n = 0; n < kSize / 8; n += 2) {
      const uint4 right = load_right(weight, 8 * n, k);
#pragma unroll
      for (int m = 0; m < kBands; ++m) {
        mma(tile.sums[m][n], left[m], right.x, right.y);
        mma(tile.sums[m][n + 1], left[m], right.z, right.w);
      }
    }
  }
}

// Both operands point at the first of kSize rows of `stride` values. Of `splits` nearly equal parts
// of k, it takes part `split`.
template <class T, int kSize>
GPTKERN_DEVICE void multiply_tile(Tile<kSize>& tile, const T* in, const T* weight, int stride,
                                  int split = 0, int splits = 1) {
  constexpr int kOperandChunks = kSize * kRowChunks;
  const bool by_wgmma = sizeof(T) == 2 && has_wgmma();
  uint4* const stages = shared_memory<uint4>();
  const Index row_chunks = stride / (16 / int{sizeof(T)});
  const int all_steps = row_chunks / kRowChunks, first_step = all_steps * split / splits;
  const int steps = all_steps * (split + 1) / splits - first_step;
  // Eight lanes copy a row's 128 bytes, and the block 16 rows at a time.
  const int row = thread_index() / 8, chunk = thread_index() % 8;
  const int first_chunk = first_step * kRowChunks + chunk;
  const uint4* next_in = reinterpret_cast<const uint4*>(in) + row * row_chunks + first_chunk;
  const uint4* next_weight =
      reinterpret_cast<const uint4*>(weight) + weight_row(row) * row_chunks + first_chunk;

  const auto fetch = [&](int step) {
    if (step < steps) {
      uint4* to = stages + step % kStages * 2 * kOperandChunks + swizzled(row, chunk);
#pragma unroll
      for (int i = 0; i < kSize; i += 16) {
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
    if (by_wgmma) publish_to_wgmma();
    // Past this, the step's stage is whole, and only a wgmma can still be reading the one before.
    __syncthreads();
    const uint4* stage = stages + step % kStages * 2 * kOperandChunks;
    multiply_stage(T{}, tile, stage, stage + kOperandChunks, [&] { fetch(step + kStages - 1); });
  }
  if (by_wgmma) {
    wait_for_wgmma<0>();
    tile.pin_sums();
  }
}

}  // namespace gptkern::cuda
