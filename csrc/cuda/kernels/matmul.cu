// The matmul for many rows, with bias, GELU and the residual applied to the tile in registers.
//
// Where tiles are too few to fill the card, several blocks share each, and a second kernel adds up
// their parts. Atomic additions would spare that kernel, but their order would change the bits.
#include "cuda/kernels/tile.h"

namespace gptkern::cuda {
namespace {

constexpr int kAddThreads = 128;

struct Tiled {
  Product product;
  int splits;
  float* parts;  // with several splits: a matrix like `out` for each
};

template <class Out, int kSize>
GPTKERN_DEVICE void store_tile(Tile<kSize>& tile, const PaddedMatrix& out, const Corner& corner) {
  const int columns = out.stride - corner.column;
#pragma unroll
  for (int r = 0; r < Tile<kSize>::kRows; ++r) {
    const Index row = corner.row + tile.row(r);
    if (row >= out.rows) continue;
    Out* to = out.row<Out>(row) + corner.column;
#pragma unroll
    for (int c = 0; c < Tile<kSize>::kColumns; c += 8) {
      float run[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) run[i] = tile.at(r, c + i);
      if (tile.column(c) < columns) store_eight(to + tile.column(c), run);
    }
  }
}

// All loads come before any store, so that they are in flight together.
template <int kSize>
GPTKERN_DEVICE void add_output(Tile<kSize>& tile, const PaddedMatrix& out, const Corner& corner) {
#pragma unroll
  for (int r = 0; r < Tile<kSize>::kRows; ++r) {
    const float* row = out.row<float>(corner.row + tile.row(r));
#pragma unroll
    for (int c = 0; c < Tile<kSize>::kColumns; c += 8) {
      // Columns past the end are not stored, so any value will do for them.
      const int column = min(static_cast<int>(corner.column) + tile.column(c), out.stride - 8);
      const Eight<float> run = load_eight(row + column);
#pragma unroll
      for (int i = 0; i < 8; ++i) tile.at(r, c + i) += run[i];
    }
  }
}

template <class T, int kSize>
__global__ void __launch_bounds__(kTileThreads, kSize == kTile ? 2 : 4) matmul_kernel(Tiled args) {
  take_turn();
  const Product& p = args.product;
  const int splits = kSize == kTile ? 1 : args.splits, split = blockIdx.x % splits;
  const Corner corner = tile_corner<kSize>(blockIdx.x / splits, p.in.rows, p.weight.rows);
  Tile<kSize> tile;
  multiply_tile(tile, p.in.row<T>(corner.row), p.weight.row<T>(corner.column), p.weight.stride,
                split, splits);
  if (splits > 1) {
    PaddedMatrix part = p.out;
    part.data = args.parts + split * p.out.rows * p.out.stride;
    return store_tile<float>(tile, part, corner);
  }
  tile.add_bias(p.bias + corner.column);
  if (p.row_shifts) {
    float shifts[Tile<kSize>::kRows];
#pragma unroll
    for (int r = 0; r < Tile<kSize>::kRows; ++r)
      shifts[r] = p.row_shifts[min(corner.row + tile.row(r), p.in.rows - 1)];
    tile.each([&](float& x, int r, int) { x += shifts[r]; });
  }
  if (p.activation == Activation::gelu_tanh)
    tile.each([](float& x, int, int) { x = gelu_tanh(x); });
  if (p.activation == Activation::gelu_erf) tile.each([](float& x, int, int) { x = gelu_erf(x); });
  if (p.accumulate) add_output(tile, p.out, corner);
  if (sizeof(T) == 4 || p.out.dtype == DType::float32) {
    store_tile<float>(tile, p.out, corner);
  } else {
    store_tile<T>(tile, p.out, corner);
  }
}

// A thread finishes 8 outputs. Only small products are split, so an int can count them.
__global__ void __launch_bounds__(kAddThreads) add_parts_kernel(Tiled args) {
  take_turn();
  const Product& p = args.product;
  const int outputs = p.out.rows * p.out.stride;
  const int first = 8 * (blockIdx.x * kAddThreads + thread_index());
  if (first >= outputs) return;
  Eight<float> parts[kMostSplits] = {}, previous = {};
#pragma unroll
  for (int split = 0; split < kMostSplits; ++split) {
    if (split < args.splits) parts[split] = load_eight(args.parts + split * outputs + first);
  }
  if (p.accumulate) previous = load_eight(p.out.row<float>(0) + first);
  const Eight<float> bias = load_eight(p.bias + first % p.out.stride);
  const float shift = p.row_shifts ? p.row_shifts[first / p.out.stride] : 0;
  float run[8] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
#pragma unroll
    for (const Eight<float>& part : parts) run[i] += part[i];
  }
#pragma unroll
  for (int i = 0; i < 8; ++i)
    run[i] = activate(run[i] + bias[i] + shift, p.activation) + previous[i];
  if (p.out.dtype == DType::float32) {
    store_eight(p.out.row<float>(0) + first, run);
  } else {
    store_eight(p.out.row<BFloat16>(0) + first, run);
  }
}

template <class T>
auto choose_kernel(int size) {
  return size == kTile ? matmul_kernel<T, kTile> : matmul_kernel<T, kSmallTile>;
}

}  // namespace

void matmul(Stream& stream, const Product& product, Array& scratch) {
  const PaddedMatrix& weight = product.weight;
  const Index rows = product.in.rows, multiprocessors = device_limits().multiprocessors;
  // Reading the weights once for every 16 rows beats tiles too few to occupy the card.
  if (rows <= 16 || (rows <= kSmallTile && ceil_div(weight.rows, kTile) < multiprocessors)) {
    return few_rows_matmul(stream, product);
  }
  const auto [size, splits, grid] =
      choose_tiling(rows, weight.rows, weight.stride * size_of(weight.dtype), multiprocessors);
  // Room for any product, since launches that are recorded for a graph keep the address.
  const Tiled tiled{
      product, splits,
      splits > 1 ? scratch.reserve<float>(stream, most_split_sums(multiprocessors)) : nullptr};
  launch(
      stream,
      weight.dtype == DType::float32 ? choose_kernel<float>(size) : choose_kernel<BFloat16>(size),
      grid, tiled);
  if (splits > 1) {
    launch(stream, add_parts_kernel,
           {ceil_div(rows * product.out.stride, 8 * kAddThreads), kAddThreads}, tiled);
  }
}

}  // namespace gptkern::cuda
