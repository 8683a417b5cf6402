// Runs kernels, and faults if their results depend on anything that CUDA leaves open.
#pragma once

#include <span>
#include <vector>

#include "kernel.h"

namespace emulator {

struct Launch {
  const Kernel* kernel;
  std::vector<std::byte> argument;
  unsigned blocks, threads;
  std::size_t shared_bytes;
  bool early;  // may start before the launches ahead of it end
};

void run_in_order(std::span<const Launch> launches, bool has_wgmma);

}  // namespace emulator
