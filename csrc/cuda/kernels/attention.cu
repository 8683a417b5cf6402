// Attention in float32 arithmetic, for any head size and any mask.
//
// A block takes 64 queries through the keys 64 at a time, with an online softmax. Its 16 x 16
// threads each hold 4 x 4 scores and 4 x 4 outputs. A head wider than 64 is cut into slices, and a
// block writes one of them.
#include "cuda/kernels/attention.h"

namespace gptkern::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSlice = 64;
constexpr float kMasked = -1;  // in place of a weight

// Rows are a chunk longer than they need be, so that a column of chunks spreads over the banks.
using Panel = float[64][kSlice + 4];

struct Shared {
  Panel queries, values;
  Panel keys;  // and then the weights
};

// Loads a slice of `count` rows, and zeros around it.
template <class Row>
GPTKERN_DEVICE void load_panel(Panel& panel, int count, int slice, int head_dim, Row row_at) {
  const int column = thread_index() % kSlice, dim = slice * kSlice + column;
#pragma unroll 4
  for (int row = thread_index() / kSlice; row < 64; row += kThreads / kSlice) {
    panel[row][column] = row < count && dim < head_dim ? widen(row_at(row)[dim]) : 0;
  }
}

// Thread (y, x) has queries 4 y + i, keys x + 16 j, and output dimensions 4 x + j.
GPTKERN_DEVICE void add_scores(float (&scores)[4][4], const Shared& shared, int dims, int y,
                               int x) {
  for (int dim = 0; dim < dims; dim += 4) {
    uint4 queries[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) queries[i] = load_chunk(&shared.queries[4 * y + i][dim]);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const uint4 key = load_chunk(&shared.keys[x + 16 * j][dim]);
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[i][j] = dot_chunks(queries[i], key, scores[i][j]);
    }
  }
}

// A masked value is skipped, not multiplied by zero: it may be NaN.
GPTKERN_DEVICE void add_values(float (&out)[4][4], const Shared& shared, int keys, int y, int x) {
  for (int key = 0; key < keys; key += 4) {
    uint4 weights[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) weights[i] = load_chunk(&shared.keys[4 * y + i][key]);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const uint4 value = load_chunk(&shared.values[key + k][4 * x]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float weight = __uint_as_float(word(weights[i], k));
        if (weight == kMasked) continue;
#pragma unroll
        for (int j = 0; j < 4; ++j) out[i][j] += weight * __uint_as_float(word(value, j));
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, 2) attention_kernel(Attention p) {
  take_turn();
  Shared& shared = *shared_memory<Shared>();
  const int slices = ceil_div(p.head_dim, kSlice), own_slice = blockIdx.x % slices;
  const QueryTile tile = p.tiles[blockIdx.x / slices / p.heads];
  const HeadOfSequence<T> head{p, p.sequences[tile.sequence],
                               static_cast<int>(blockIdx.x / slices % p.heads)};
  const int first_position = head.sequence.start + tile.offset;
  const int length = head.sequence.start + head.sequence.rows;
  const int end = p.causal ? first_position + tile.count : length;
  const int y = thread_index() / 16, x = thread_index() % 16;

  const bool* mask = p.mask ? p.mask + p.mask_index[tile.sequence] * p.mask_rows * length : nullptr;
  const auto attends = [&](int query, int position) {
    if (query >= tile.count || position >= end) return false;
    if (p.causal && position > first_position + query) return false;
    const Index mask_row = p.mask_rows == 1 ? 0 : tile.offset + query - (length - p.mask_rows);
    return !mask || mask[mask_row * length + position];
  };

  float out[4][4] = {}, sums[4] = {}, tops[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
  for (int first = 0; first < end; first += kPage) {
    const int keys = min(end - first, kPage);
    float scores[4][4] = {};
    for (int slice = 0; slice < slices; ++slice) {
      if (first == 0 || slices > 1) {
        load_panel(shared.queries, tile.count, slice, p.head_dim,
                   [&](int row) { return head.query(tile.query_row + row); });
      }
      load_panel(shared.keys, keys, slice, p.head_dim,
                 [&](int row) { return head.at(first + row).key; });
      __syncthreads();
      add_scores(scores, shared, min(p.head_dim - slice * kSlice, kSlice), y, x);
      __syncthreads();
    }
    load_panel(shared.values, keys, own_slice, p.head_dim,
               [&](int row) { return head.at(first + row).value; });

#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bool seen[4];
      float top = tops[i];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        seen[j] = attends(4 * y + i, first + x + 16 * j);
        scores[i][j] = seen[j] ? scores[i][j] * p.scale : -INFINITY;
        top = fmaxf(top, scores[i][j]);
      }
      top = reduce_lanes<16>(top, Max());
      const float base = top == -INFINITY ? 0 : top, decay = fast_exp(tops[i] - base);
      tops[i] = top;
      sums[i] *= decay;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float weight = fast_exp(scores[i][j] - base);
        sums[i] += weight;
        out[i][j] *= decay;
        shared.keys[4 * y + i][x + 16 * j] = seen[j] ? weight : kMasked;
      }
    }
    __syncthreads();
    add_values(out, shared, keys, y, x);
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float sum = reduce_lanes<16>(sums[i], Sum()), factor = sum == 0 ? 0 : 1 / sum;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int query = 4 * y + i, dim = own_slice * kSlice + 4 * x + j;
      if (query < tile.count && dim < p.head_dim) {
        store(head.out(tile.out_row + query) + dim, out[i][j] * factor);
      }
    }
  }
}

struct Extend {
  Attention problem;
  const DeviceRow* rows;
};

// A block for each row, and a warp for each head.
template <class T>
__global__ void __launch_bounds__(kThreads) extend_kernel(Extend args) {
  take_turn();
  const Attention& p = args.problem;
  const DeviceRow row = args.rows[blockIdx.x];
  HeadOfSequence<T> head{p, p.sequences[row.sequence], warp_index()};
  if (head.sequence.first_page < 0) return;
  for (; head.head < p.heads; head.head += kThreads / 32) {
    const auto from = head.in_batch(blockIdx.x);
    const auto to = head.in_cache(row.position);
    for (int dim = lane_index(); dim < p.head_dim; dim += 32) {
      to.key[dim] = from.key[dim];
      to.value[dim] = from.value[dim];
    }
  }
}

}  // namespace

void attention(Stream& stream, const Attention& problem, Index tiles) {
  const bool wide = problem.dtype == DType::float32;
  if (!wide && problem.head_dim == kFastHeadDim) return tensor_attention(stream, problem, tiles);
  launch(stream, wide ? attention_kernel<float> : attention_kernel<BFloat16>,
         {tiles * problem.heads * ceil_div(problem.head_dim, kSlice), kThreads, sizeof(Shared)},
         problem);
}

void extend_caches(Stream& stream, const Attention& problem, std::span<const DeviceRow> rows) {
  launch(stream, problem.dtype == DType::float32 ? extend_kernel<float> : extend_kernel<BFloat16>,
         {std::ssize(rows), kThreads}, Extend{problem, rows.data()});
}

}  // namespace gptkern::cuda
