// GELU by itself. In the model it is part of the matmuls.
#include "cuda/kernels/common.h"

namespace gptkern::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kEach = 4;  // loads that a thread has in flight

struct Gelu {
  float* values;
  Index count;
  Activation form;
};

__global__ void __launch_bounds__(kThreads) gelu_kernel(Gelu p) {
  take_turn();
  const Index first = Index{blockIdx.x} * kThreads * kEach + thread_index();
  float x[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    x[i] = first + i * kThreads < p.count ? p.values[first + i * kThreads] : 0;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (first + i * kThreads < p.count) p.values[first + i * kThreads] = activate(x[i], p.form);
  }
}

}  // namespace

void gelu(Stream& stream, float* values, Index count, Activation form) {
  launch(stream, gelu_kernel, {ceil_div(count, kThreads * kEach), kThreads},
         Gelu{values, count, form});
}

}  // namespace gptkern::cuda
