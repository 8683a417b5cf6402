// GELU by itself. In the model it is part of the matmuls.
#include "cuda/kernels/common.h"

namespace gptkern::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kEach = 4;  // loads that a thread has in flight

struct Gelu {
  const float* x;
  float* out;
  Index count;
  Activation form;
};

__global__ void __launch_bounds__(kThreads) gelu_kernel(Gelu p) {
  take_turn();
  const Index first = Index{blockIdx.x} * kThreads * kEach + thread_index();
  float x[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    x[i] = first + i * kThreads < p.count ? p.x[first + i * kThreads] : 0;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (first + i * kThreads < p.count) p.out[first + i * kThreads] = activate(x[i], p.form);
  }
}

}  // namespace

void gelu(Stream& stream, const float* x, Index count, Activation form, float* out) {
  launch(stream, gelu_kernel, {ceil_div(count, kThreads * kEach), kThreads},
         Gelu{x, out, count, form});
}

}  // namespace gptkern::cuda
