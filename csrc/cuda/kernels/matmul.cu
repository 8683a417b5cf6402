// The matmul for many rows, with bias, GELU and the residual applied to the tile in registers.
#include "cuda/kernels/tile.h"

namespace gptkern::cuda {
namespace {

template <class Out>
GPTKERN_DEVICE void store_tile(Tile& tile, const Product& p, const Corner& corner) {
  const int columns = p.out.stride - corner.column;
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    const Index row = corner.row + Tile::row(r);
    if (row >= p.out.rows) continue;
    Out* out = p.out.row<Out>(row) + corner.column;
#pragma unroll
    for (int c = 0; c < 32; c += 8) {
      float run[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) run[i] = tile.at(r, c + i);
      if (Tile::column(c) < columns) store_eight(out + Tile::column(c), run);
    }
  }
}

// All loads come before any store, so that they are in flight together.
GPTKERN_DEVICE void add_output(Tile& tile, const Matrix& out, const Corner& corner) {
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    const float* row = out.row<float>(corner.row + Tile::row(r));
#pragma unroll
    for (int c = 0; c < 32; c += 8) {
      // Columns past the end are not stored, so any value will do for them.
      const int column = min(static_cast<int>(corner.column) + Tile::column(c), out.stride - 8);
      const Eight<float> run = load_eight(row + column);
#pragma unroll
      for (int i = 0; i < 8; ++i) tile.at(r, c + i) += run[i];
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, 2) matmul_kernel(Product p) {
  take_turn();
  const Corner corner = tile_corner(p.in.rows, p.weight.rows);
  Tile tile;
  multiply_tile(tile, p.in.row<T>(corner.row), p.weight.row<T>(corner.column), p.weight.stride);
  tile.add_bias(p.bias + corner.column);
  if (p.row_shifts) {
    float shifts[4];
#pragma unroll
    for (int r = 0; r < 4; ++r)
      shifts[r] = p.row_shifts[min(corner.row + Tile::row(r), p.in.rows - 1)];
    tile.each([&](float& x, int r, int) { x += shifts[r]; });
  }
  if (p.activation == Activation::gelu_tanh)
    tile.each([](float& x, int, int) { x = gelu_tanh(x); });
  if (p.activation == Activation::gelu_erf) tile.each([](float& x, int, int) { x = gelu_erf(x); });
  if (p.accumulate) add_output(tile, p.out, corner);
  if (sizeof(T) == 4 || p.out.dtype == DType::float32) {
    store_tile<float>(tile, p, corner);
  } else {
    store_tile<T>(tile, p, corner);
  }
}

}  // namespace

void matmul(Stream& stream, const Product& product) {
  const Index rows = product.in.rows, across = ceil_div(product.weight.rows, kTile);
  // Reading the weights once for every 16 rows beats tiles too few to occupy the card.
  if (rows <= 16 || (rows <= 64 && across < device_limits().multiprocessors)) {
    return few_rows_matmul(stream, product);
  }
  launch(stream,
         product.weight.dtype == DType::float32 ? matmul_kernel<float> : matmul_kernel<BFloat16>,
         tile_grid(ceil_div(rows, kTile) * across), product);
}

}  // namespace gptkern::cuda
