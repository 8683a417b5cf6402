// Softmax by itself, a block for each row. In the model it is part of attention and of the head.
#include <algorithm>

#include "cuda/kernels/common.h"

namespace gptkern::cuda {
namespace {

constexpr int kMostThreads = 1024;

struct Softmax {
  const float* x;
  float* out;
  Index columns;
};

__global__ void __launch_bounds__(kMostThreads) softmax_kernel(Softmax p) {
  take_turn();
  const float* const x = p.x + blockIdx.x * p.columns;
  float* const out = p.out + blockIdx.x * p.columns;
  float* const scratch = shared_memory<float>();
  float top = -INFINITY, sum = 0;
  for (Index i = thread_index(); i < p.columns; i += blockDim.x) top = fmaxf(top, x[i]);
  top = reduce_block(top, -INFINITY, Max(), scratch);
  if (top == -INFINITY) top = 0;
  for (Index i = thread_index(); i < p.columns; i += blockDim.x) sum += expf(x[i] - top);
  sum = reduce_block(sum, 0.0f, Sum(), scratch);
  const float factor = sum == 0 ? 0 : 1 / sum;
  for (Index i = thread_index(); i < p.columns; i += blockDim.x) out[i] = expf(x[i] - top) * factor;
}

}  // namespace

void softmax(Stream& stream, const float* x, Index rows, Index columns, float* out) {
  const int threads = std::min<Index>(32 * ceil_div(columns, 32 * 8), kMostThreads);
  launch(stream, softmax_kernel, {rows, threads, 32 * sizeof(float)}, Softmax{x, out, columns});
}

}  // namespace gptkern::cuda
