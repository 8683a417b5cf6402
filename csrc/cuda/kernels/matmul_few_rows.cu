// The matmul for up to 16 rows at a time, whose cost is reading the weights.
//
// A block takes 8 columns at a time, so that even 768 of them reach most multiprocessors, and its
// warps split k. Weights come through a ring in shared memory, which is filled while earlier
// kernels still run. A thread reads only the chunks that it copied itself, so the ring needs no
// barrier.
#include <algorithm>

#include "cuda/kernels/layer_norm.h"

namespace gptkern::cuda {
namespace {

constexpr int kWarps = 4, kThreads = 32 * kWarps;
constexpr int kRows = 16, kColumns = 8;
constexpr int kSweep = kThreads / kColumns;  // the chunks of a column that a block takes at once
constexpr int kSweeps = 6;                   // in a piece: 768 bfloat16 values of each column
constexpr int kPieceChunks = kSweeps * kThreads;
constexpr int kRing = 4;                  // pieces: 48 KB, all of GPT-2's widest rows
constexpr int kSkew = 4;                  // chunks between staged rows, against bank conflicts
constexpr Index kInputBudget = 40 << 10;  // bytes; with the rest, under any card's 99 KB

struct FewRows {
  Product product;
  Norm norm;
  int row_groups, column_blocks;
  int pieces;       // along k
  int ring_pieces;  // fewer than kRing if a block has no more
  bool staged;      // whether the input is first brought to shared memory
};

// Shared memory holds these, the ring, the staged rows, and the norm's two vectors.
using Partials = float[2][kWarps][kRows][kColumns];

// A lane's sums. Lane 4 g + t has a chunk of column g; `in` is the same chunk of the first row.
template <class T>
struct Sums;

template <>
struct Sums<float> {
  float of_row[kRows] = {};

  GPTKERN_DEVICE void add(const uint4& weights, const uint4* in, Index pitch, int rows) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row == rows) break;
      of_row[row] = dot_chunks(in[row * pitch], weights, of_row[row]);
    }
  }

  GPTKERN_DEVICE void write(float (&out)[kRows][kColumns], int rows) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row == rows) break;
      const float sum = reduce_lanes<4>(of_row[row], Sum());
      if (lane_index() % 4 == 0) out[row][lane_index() / 4] = sum;
    }
  }
};

template <>
struct Sums<BFloat16> {
  float fragment[4] = {};

  // Any order along k will do if both operands share it, so whole chunks serve as fragments.
  GPTKERN_DEVICE void add(const uint4& weights, const uint4* in, Index pitch, int rows) {
    const int row = lane_index() / 4;
    const uint4 upper = row < rows ? in[row * pitch] : uint4{};
    const uint4 lower = row + 8 < rows ? in[(row + 8) * pitch] : uint4{};
    mma(fragment, {upper.x, lower.x, upper.y, lower.y}, weights.x, weights.y);
    mma(fragment, {upper.z, lower.z, upper.w, lower.w}, weights.z, weights.w);
  }

  GPTKERN_DEVICE void write(float (&out)[kRows][kColumns], int) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      out[lane_index() / 4 + i / 2 * 8][lane_index() % 4 * 2 + i % 2] = fragment[i];
    }
  }
};

GPTKERN_DEVICE void copy_chunks(uint4* shared, const void* global, int count) {
  for (int i = thread_index(); i < count; i += kThreads) {
    copy_async(shared + i, static_cast<const uint4*>(global) + i);
  }
}

GPTKERN_DEVICE void finish_copies() {
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
}

template <class T, bool kNorm>
__global__ void __launch_bounds__(kThreads, 4) few_rows_kernel(FewRows args) {
  allow_next_kernel();
  const Product& p = args.product;
  const Index first_row = blockIdx.x % args.row_groups * kRows;
  const int rows = min(p.in.rows - first_row, Index{kRows});
  const int first_column = blockIdx.x / args.row_groups * kColumns;
  const int column_step = args.column_blocks * kColumns;
  const int row_chunks = p.weight.stride / (16 / int{sizeof(T)});
  const int own_chunk = warp_index() * 4 + lane_index() % 4;

  Partials& partials = *shared_memory<Partials>();
  uint4* const ring = reinterpret_cast<uint4*>(&partials + 1);
  uint4* const staged = ring + args.ring_pieces * kPieceChunks;
  const int staged_pitch = row_chunks + kSkew;

  int next_column = first_column, next_piece = 0;
  const auto fetch = [&](int slot) {
    if (next_column < p.out.stride) {
      const T* from = p.weight.row<T>(next_column + lane_index() / 4);
#pragma unroll
      for (int sweep = 0; sweep < kSweeps; ++sweep) {
        const int chunk = (next_piece * kSweeps + sweep) * kSweep + own_chunk;
        if (chunk >= row_chunks) break;
        copy_async(ring + slot * kPieceChunks + sweep * kThreads + thread_index(),
                   reinterpret_cast<const uint4*>(from) + chunk);
      }
      if (++next_piece == args.pieces) next_piece = 0, next_column += column_step;
    }
    commit_copies();
  };
#pragma unroll 1
  for (int slot = 0; slot < kRing; ++slot) fetch(slot);

  // Each thread finishes one output. What it adds is loaded well before the sum is ready.
  const int out_row = thread_index() / kColumns, out_column = thread_index() % kColumns;
  const auto output = [&](int column) {
    return (first_row + out_row) * p.out.stride + column + out_column;
  };
  const auto previous_value = [&](int column) {
    return p.accumulate && out_row < rows ? static_cast<float*>(p.out.data)[output(column)] : 0;
  };
  float bias = p.bias[first_column + out_column];

  Norm norm = args.norm;
  if constexpr (kNorm) {
    const int count = p.in.stride / 4;
    uint4* vectors = staged + rows * staged_pitch;
    copy_chunks(vectors, norm.scale, count);
    copy_chunks(vectors + count, norm.shift, count);
    norm.scale = reinterpret_cast<float*>(vectors);
    norm.shift = reinterpret_cast<float*>(vectors + count);
    finish_copies();
  }

  wait_for_earlier_kernels();
  float previous = previous_value(first_column);
  const uint4* in = staged;
  Index pitch = staged_pitch;
  if constexpr (kNorm) {
    const int row = warp_index();
    if (row < rows) normalize_row(p.in, row, norm, reinterpret_cast<T*>(staged + row * pitch));
    __syncthreads();
  } else if (args.staged) {
    for (int row = 0; row < rows; ++row) {
      copy_chunks(staged + row * pitch, p.in.row<T>(first_row + row), row_chunks);
    }
    finish_copies();
  } else {
    in = reinterpret_cast<const uint4*>(p.in.row<T>(first_row));
    pitch = row_chunks;
  }

  // Alternating between two sets of partial sums saves a second barrier.
  for (int column = first_column, slot = 0, set = 0;; set ^= 1) {
    Sums<T> sums;
    for (int piece = 0; piece < args.pieces; ++piece, slot = (slot + 1) % kRing) {
      wait_for_copies<kRing - 1>();
#pragma unroll
      for (int sweep = 0; sweep < kSweeps; ++sweep) {
        const int chunk = (piece * kSweeps + sweep) * kSweep + own_chunk;
        if (chunk >= row_chunks) break;  // for a whole warp or none of it
        sums.add(ring[slot * kPieceChunks + sweep * kThreads + thread_index()], in + chunk, pitch,
                 rows);
      }
      fetch(slot);
    }
    sums.write(partials[set][warp_index()], rows);
    __syncthreads();
    if (out_row < rows) {
      float x = 0;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) x += partials[set][warp][out_row][out_column];
      x += bias;
      if (p.row_shifts) x += p.row_shifts[first_row + out_row];
      x = activate(x, p.activation) + previous;
      if (p.out.dtype == DType::float32) {
        store(static_cast<float*>(p.out.data) + output(column), x);
      } else {
        store(static_cast<T*>(p.out.data) + output(column), x);
      }
    }
    column += column_step;
    if (column >= p.out.stride) break;
    bias = p.bias[column + out_column];
    previous = previous_value(column);
  }
}

Index input_bytes(const Matrix& in, DType dtype, bool norm) {
  const Index row = in.stride * size_of(dtype) + kSkew * sizeof(uint4);
  return std::min<Index>(in.rows, kRows) * row + (norm ? 2 * in.stride * size_of(in.dtype) : 0);
}

template <class T>
auto choose_kernel(bool norm) {
  return norm ? few_rows_kernel<T, true> : few_rows_kernel<T, false>;
}

}  // namespace

// Every block repeats the norm, a warp for each row. With more rows a kernel of its own is cheaper.
bool can_fuse_norm(const Matrix& in, DType dtype) {
  return in.rows <= kWarps && input_bytes(in, dtype, true) <= kInputBudget;
}

void few_rows_matmul(Stream& stream, const Product& product, const Norm& norm) {
  const DType dtype = product.weight.dtype;
  const bool normed = norm.scale != nullptr;
  const Index input = input_bytes(product.in, dtype, normed);
  const bool staged = input <= kInputBudget;
  const auto shared_bytes = [&](Index ring_pieces) -> Index {
    return sizeof(Partials) + ring_pieces * kPieceChunks * sizeof(uint4) + (staged ? input : 0);
  };

  // No more blocks than run at once; each then takes several groups of columns. The system keeps
  // 1 KB of shared memory for each block.
  const DeviceLimits& limits = device_limits();
  const Index resident = limits.shared_per_multiprocessor / (shared_bytes(kRing) + 1024);
  const int row_groups = ceil_div(product.in.rows, kRows), groups = product.out.stride / kColumns;
  const int column_blocks =
      std::clamp<Index>(resident * limits.multiprocessors / row_groups, 1, groups);
  const int pieces = ceil_div(product.weight.stride * size_of(dtype), kSweeps * kSweep * 16);
  const int ring_pieces = std::min<Index>(kRing, pieces * ceil_div(groups, column_blocks));

  launch(stream,
         dtype == DType::float32 ? choose_kernel<float>(normed) : choose_kernel<BFloat16>(normed),
         {Index{row_groups} * column_blocks, kThreads, shared_bytes(ring_pieces)},
         FewRows{product, norm, row_groups, column_blocks, pieces, ring_pieces, staged});
}

}  // namespace gptkern::cuda
