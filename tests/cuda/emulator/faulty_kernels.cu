// Kernels with one fault each, to show that the emulator can fail: faulty_kernels NAME
// faulty|sound. Each reverses an array. The program checks the result only when sound, so it is the
// emulator that must stop the others.
#include <cstdio>
#include <map>
#include <numeric>
#include <string>

#include "cuda/kernels/swizzle.h"

namespace gptkern::cuda {
namespace {

constexpr int kThreads = 64, kCount = 4 * kThreads;

struct Reverse {
  const uint4* in;
  uint4* out;
  bool faulty;
};

int mirror() { return kThreads - 1 - thread_index(); }

__global__ void missing_barrier(Reverse p) {
  take_turn();
  uint4* shared = shared_memory<uint4>();
  shared[thread_index()] = p.in[thread_index()];
  if (!p.faulty) __syncthreads();
  p.out[thread_index()] = shared[mirror()];
}

// Here the memory is defined, and only the order of the warps can tell.
__global__ void missing_barrier_before_reuse(Reverse p) {
  take_turn();
  uint4* shared = shared_memory<uint4>();
  shared[thread_index()] = p.in[thread_index()];
  __syncthreads();
  p.out[thread_index()] = shared[mirror()];
  if (!p.faulty) __syncthreads();
  shared[thread_index()] = {};
}

__global__ void divergent_barrier(Reverse p) {
  take_turn();
  p.out[thread_index()] = p.in[mirror()];
  if (!p.faulty || warp_index() == 0) __syncthreads();
}

__global__ void out_of_bounds(Reverse p) {
  take_turn();
  p.out[thread_index()] = p.in[mirror() + p.faulty];
}

__global__ void out_of_shared_bounds(Reverse p) {
  take_turn();
  uint4* shared = shared_memory<uint4>() + p.faulty;
  shared[thread_index()] = p.in[thread_index()];
  __syncthreads();
  p.out[thread_index()] = shared[mirror()];
}

__global__ void misaligned(Reverse p) {
  take_turn();
  const int shift = p.faulty && mirror() == 0;
  p.out[thread_index()] = load_chunk(reinterpret_cast<const float*>(p.in + mirror()) + shift);
}

__global__ void copy_before_wait(Reverse p) {
  take_turn();
  uint4* own = shared_memory<uint4>() + thread_index();
  copy_async(own, p.in + mirror());
  commit_copies();
  if (!p.faulty) wait_for_copies<0>();
  __syncthreads();
  p.out[thread_index()] = *own;
  wait_for_copies<0>();
}

__global__ void read_before_turn(Reverse p) {
  allow_next_kernel();
  if (!p.faulty) wait_for_earlier_kernels();
  const uint4 chunk = p.in[mirror()];
  if (p.faulty) wait_for_earlier_kernels();
  p.out[thread_index()] = chunk;
}

// The lanes of a warp are no more in step than its warps.
__global__ void missing_warp_barrier(Reverse p) {
  take_turn();
  uint4* shared = shared_memory<uint4>();
  shared[thread_index() ^ 1] = p.in[mirror() ^ 1];
  if (!p.faulty) __syncwarp();
  p.out[thread_index()] = shared[thread_index()];
}

// The first warp's wait says nothing of the second's part.
__global__ void refill_under_wgmma(Reverse p) {
  take_turn();
  uint4* tile = shared_memory<uint4>();
  const auto fill_row = [&](unsigned value) {
    std::fill_n(tile + thread_index() * kRowChunks, kRowChunks, uint4{value, 0, 0, 0});
  };
  fill_row(0);
  publish_to_wgmma();
  __syncthreads();
  float sums[8][4] = {};
  begin_wgmma();
  wgmma(sums, describe(tile, 0, 0), describe(tile, 0, 0));
  commit_wgmma();
  __syncthreads();
  wait_for_wgmma<0>();
  if (!p.faulty) __syncthreads();
  fill_row(1);
  p.out[thread_index()] = p.in[mirror()];
}

// Reverses twice, in one graph.
bool gives_the_input_back(void (*kernel)(Reverse), bool faulty) {
  std::vector<unsigned> values(kCount), result(kCount);
  std::iota(values.begin(), values.end(), 1);
  Stream stream;
  Array arrays[3];
  const auto* in = reinterpret_cast<uint4*>(arrays[0].assign(stream, values.data(), kCount));
  uint4* reversed = arrays[1].reserve<uint4>(stream, kThreads);
  uint4* out = arrays[2].reserve<uint4>(stream, kThreads);
  const int chunks = kernel == refill_under_wgmma ? kThreads * kRowChunks : kThreads;
  const Grid grid{1, kThreads, chunks * Index{sizeof(uint4)}};
  stream.launch(stream.make_graph(stream.record([&] {
    launch(stream, kernel, grid, Reverse{in, reversed, faulty});
    launch(stream, kernel, grid, Reverse{reversed, out, faulty});
  })));
  stream.download(result.data(), out, kCount * sizeof(unsigned));
  return result == values;
}

}  // namespace
}  // namespace gptkern::cuda

int main(int count, char** arguments) {
  using namespace gptkern::cuda;
  const std::map<std::string, void (*)(Reverse)> kernels = {
      {"missing_barrier", missing_barrier},
      {"missing_barrier_before_reuse", missing_barrier_before_reuse},
      {"missing_warp_barrier", missing_warp_barrier},
      {"refill_under_wgmma", refill_under_wgmma},
      {"divergent_barrier", divergent_barrier},
      {"out_of_bounds", out_of_bounds},
      {"out_of_shared_bounds", out_of_shared_bounds},
      {"misaligned", misaligned},
      {"copy_before_wait", copy_before_wait},
      {"read_before_turn", read_before_turn}};
  if (count != 3 || !kernels.contains(arguments[1])) {
    std::fputs("usage: faulty_kernels NAME faulty|sound\n", stderr);
    return 2;
  }
  const bool faulty = arguments[2] == std::string("faulty");
  return gives_the_input_back(kernels.at(arguments[1]), faulty) || faulty ? 0 : 3;
}
