// Causal attention on tensor cores, for bfloat16 heads of 64.
//
// Each of four warps takes 16 queries through the keys, 64 at a time, with an online softmax. The
// scores never leave registers: two of mma()'s sums, rounded, are its next left operand.
#include "cuda/kernels/attention.h"
#include "cuda/kernels/swizzle.h"

namespace gptkern::cuda {
namespace {

constexpr int kThreads = 128;

using Panel = uint4[64 * kRowChunks];

struct Shared {
  Panel queries;
  Panel keys[2], values[2];  // one is filled while the other is used
};

// 16 x 64 values in a warp. Lane 4 g + t has [n][i] at row g + i / 2 * 8, column 8 n + 2 t + i % 2.
using Fragments = float[8][4];

// For a lane's two rows. Scores are in bits, so that a weight is one instruction.
struct OnlineSoftmax {
  float tops[2] = {-INFINITY, -INFINITY}, sums[2] = {};

  // Turns scores into weights, and shrinks `out` to match. Key 0 makes the tops finite.
  GPTKERN_DEVICE void absorb(Fragments& scores, Fragments& out) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = tops[half];
#pragma unroll
      for (int c = 0; c < 16; ++c) top = fmaxf(top, scores[c / 2][2 * half + c % 2]);
      top = reduce_lanes<4>(top, Max());
      const float decay = fast_exp2(tops[half] - top);
      tops[half] = top;
      sums[half] *= decay;
#pragma unroll
      for (int c = 0; c < 16; ++c) {
        float& score = scores[c / 2][2 * half + c % 2];
        score = fast_exp2(score - top);
        sums[half] += score;
        out[c / 2][2 * half + c % 2] *= decay;
      }
    }
  }
};

GPTKERN_DEVICE void add_scores(Fragments& scores, const uint4 (&queries)[4], const Panel& keys) {
#pragma unroll
  for (int k = 0; k < 4; ++k) {
#pragma unroll
    for (int n = 0; n < 8; n += 2) {
      const uint4 right = load_right(keys, 8 * n, k);
      mma(scores[n], queries[k], right.x, right.y);
      mma(scores[n + 1], queries[k], right.z, right.w);
    }
  }
}

GPTKERN_DEVICE void add_values(Fragments& out, const Fragments& weights, const Panel& values) {
#pragma unroll
  for (int k = 0; k < 8; k += 2) {
    const auto &near = weights[k], &far = weights[k + 1];
    const uint4 left = {round_pair(near[0], near[1]), round_pair(near[2], near[3]),
                        round_pair(far[0], far[1]), round_pair(far[2], far[3])};
#pragma unroll
    for (int n = 0; n < 8; n += 2) {
      const uint4 right = load_right_transposed(values, 8 * k, n / 2);
      mma(out[n], left, right.x, right.y);
      mma(out[n + 1], left, right.z, right.w);
    }
  }
}

GPTKERN_DEVICE bool is_nan(float x) { return x != x; }

// Tensor cores multiply a masked value by zero, so a later token's NaN reaches earlier rows. Such a
// row is summed again, slowly, over the positions that it sees. This gives one pair of its columns.
GPTKERN_DEVICE std::uint32_t sum_again(const HeadOfSequence<BFloat16>& head, int query_row,
                                       int last, int column, float top, float factor) {
  const BFloat16* query = head.query(query_row);
  float low = 0, high = 0;
#pragma unroll 1
  for (int position = 0; position <= last; ++position) {
    const auto [key, value] = head.at(position);
    float score = 0;
#pragma unroll 1
    for (int dim = 0; dim < kFastHeadDim; ++dim) score += widen(query[dim]) * widen(key[dim]);
    const float weight = fast_exp2(score * head.problem.scale * kLog2E - top);
    low += weight * widen(value[column]);
    high += weight * widen(value[column + 1]);
  }
  return round_pair(low * factor, high * factor);
}

__global__ void __launch_bounds__(kThreads, 3) tensor_attention_kernel(Attention p) {
  take_turn();
  Shared& shared = *shared_memory<Shared>();
  const QueryTile tile = p.tiles[blockIdx.x / p.heads];
  const HeadOfSequence<BFloat16> head{p, p.sequences[tile.sequence],
                                      static_cast<int>(blockIdx.x % p.heads)};
  const int first_position = head.sequence.start + tile.offset, end = first_position + tile.count;

  // Eight lanes copy a row. Rows past the end become zeros.
  const int copy_row = thread_index() / 8, chunk = thread_index() % 8;
  const auto fetch = [&](int first, int buffer) {
#pragma unroll
    for (int i = 0; i < kPage; i += kThreads / 8) {
      const int position = first + copy_row + i, to = swizzled(copy_row, chunk) + i * kRowChunks;
      const auto [key, value] = head.at(min(position, end - 1));
      copy_async(shared.keys[buffer] + to, key + 8 * chunk, position < end);
      copy_async(shared.values[buffer] + to, value + 8 * chunk, position < end);
    }
    commit_copies();
  };
  for (int row = copy_row; row < kQueries; row += kThreads / 8) {
    copy_async(shared.queries + swizzled(row, chunk),
               head.query(tile.query_row + min(row, tile.count - 1)) + 8 * chunk, row < tile.count);
  }
  fetch(0, 0);
  wait_for_copies<0>();
  __syncthreads();
  uint4 queries[4];
#pragma unroll
  for (int k = 0; k < 4; ++k) queries[k] = load_left(shared.queries, 16 * warp_index(), k);

  const int own_row = 16 * warp_index() + lane_index() / 4, own_column = lane_index() % 4 * 2;
  const float scale = p.scale * kLog2E;
  OnlineSoftmax softmax;
  Fragments out = {};
  for (int first = 0, buffer = 0; first < end; first += kPage, buffer ^= 1) {
    if (first + kPage < end) fetch(first + kPage, buffer ^ 1);
    Fragments scores = {};
    add_scores(scores, queries, shared.keys[buffer]);
#pragma unroll
    for (int c = 0; c < 32; ++c) scores[c / 4][c % 4] *= scale;
    if (first + kPage - 1 > first_position) {
      const int last_seen = first_position + own_row - first - own_column;
#pragma unroll
      for (int c = 0; c < 32; ++c) {
        const int n = c / 4, i = c % 4;
        if (8 * n + i % 2 > last_seen + i / 2 * 8) scores[n][i] = -INFINITY;
      }
    }
    softmax.absorb(scores, out);
    add_values(out, scores, shared.values[buffer]);
    wait_for_copies<0>();
    __syncthreads();
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float factor = 1 / reduce_lanes<4>(softmax.sums[half], Sum());
    const int row = own_row + 8 * half;
    if (row >= tile.count) continue;
    auto* pairs = reinterpret_cast<std::uint32_t*>(head.out(tile.out_row + row) + own_column);
    float total = 0;
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const float low = out[n][2 * half] * factor, high = out[n][2 * half + 1] * factor;
      pairs[4 * n] = round_pair(low, high);
      total += low + high;
    }
    if (!is_nan(total) || is_nan(factor)) continue;
#pragma unroll 1
    for (int n = 0; n < 8; ++n) {
      pairs[4 * n] = sum_again(head, tile.query_row + row, first_position + row, 8 * n + own_column,
                               softmax.tops[half], factor);
    }
  }
}

}  // namespace

void tensor_attention(Stream& stream, const Attention& problem, Index tiles) {
  launch(stream, tensor_attention_kernel, {tiles * problem.heads, kThreads, sizeof(Shared)},
         problem);
}

}  // namespace gptkern::cuda
