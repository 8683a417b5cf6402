// LayerNorm for many rows, which also rounds them to the dtype of the matmul that follows.
#include "cuda/kernels/layer_norm.h"

namespace gptkern::cuda {
namespace {

constexpr int kWarps = 4;

// As normalize_row, for a row that is normalised already.
template <class T>
GPTKERN_DEVICE float round_row(const PaddedMatrix& in, Index row, T* out, const float* centre) {
  float product = 0;
  for (int column = lane_index() * 8; column < in.stride; column += 32 * 8) {
    const Eight<float> run = load_eight(in.row<float>(row) + column);
    const Eight<float> weights = centre ? load_eight(centre + column) : Eight<float>{};
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      values[i] = run[i];
      product += run[i] * weights[i];
    }
    store_eight(out + column, values);
  }
  return product;
}

template <class T>
__global__ void __launch_bounds__(32 * kWarps) layer_norm_kernel(LayerNorm p) {
  take_turn();
  const Index row = Index{blockIdx.x} * kWarps + warp_index();
  if (row >= p.in.rows) return;
  PaddedMatrix in = p.in;
  if (p.residual.data) {
    for (int column = lane_index() * 8; column < p.in.stride; column += 32 * 8) {
      const Eight<float> own = load_eight(p.in.row<float>(row) + column);
      const Eight<float> added = load_eight(p.residual.row<float>(row) + column);
      float total[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) total[i] = own[i] + added[i];
      store_eight(p.total.row<float>(row) + column, total);
    }
    __syncwarp();
    in.data = p.total.data;
  }
  T* const out = p.out.row<T>(row);
  const auto place = [&](int column) { return out + column; };
  const float part = p.norm.scale ? normalize_row<1>(in, row, p.norm, place, p.centre)
                                  : round_row(in, row, out, p.centre);
  if (!p.centre) return;
  const float shift = reduce_lanes(part, Sum());
  if (lane_index() == 0) p.shifts[row] = shift;
}

}  // namespace

void layer_norm(Stream& stream, const LayerNorm& problem) {
  launch(
      stream,
      problem.out.dtype == DType::float32 ? layer_norm_kernel<float> : layer_norm_kernel<BFloat16>,
      {ceil_div(problem.in.rows, kWarps), 32 * kWarps}, problem);
}

}  // namespace gptkern::cuda
