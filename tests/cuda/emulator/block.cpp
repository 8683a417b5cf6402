#include "block.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "cuda/kernels/hardware.h"
#include "fiber.h"

namespace emulator {
namespace {

enum class Stop { warp, barrier, earlier_kernels, end };

struct Thread {
  Fiber fiber;
  ThreadState state;
  Stop stop;
  void (*instruction)(const Lanes&);
  void* operands;
};

Thread threads[1024];
const Block* block;
bool unpublished;

void stop_at(Stop stop) {
  Thread& thread = threads[threadIdx.x];
  thread.stop = stop;
  thread.fiber.suspend();
}

void thread_main() {
  block->kernel->call(block->kernel->code, block->argument);
  if (!this_thread().wgmmas.empty()) fault("a thread ended with a wgmma in flight");
  stop_at(Stop::end);
}

unsigned in_order(unsigned i, unsigned count) { return block->backwards ? count - 1 - i : i; }

// Runs a warp until it needs the others, or ends. Lanes may end one by one.
Stop run_warp(unsigned warp) {
  const std::span lanes(threads + 32 * warp, 32);
  for (;;) {
    const Thread* leader = nullptr;
    bool whole = true;
    Lanes operands;
    for (unsigned i = 0; i < 32; ++i) {
      const unsigned lane = in_order(i, 32);
      Thread& thread = lanes[lane];
      threadIdx.x = 32 * warp + lane;
      if (thread.stop != Stop::end) thread.fiber.resume();
      if (thread.stop == Stop::end) {
        whole = false;
        continue;
      }
      if (!leader) leader = &thread;
      if (thread.stop != leader->stop ||
          (thread.stop == Stop::warp && thread.instruction != leader->instruction)) {
        fault("the lanes of a warp wait for different things");
      }
      operands[lane] = thread.operands;
    }
    if (!leader) return Stop::end;
    if (!whole) fault("a warp waits for a lane that has ended");
    if (leader->stop != Stop::warp) return leader->stop;
    leader->instruction(operands);
  }
}

}  // namespace

void fault(const char* what) {
  std::fprintf(stderr, "emulator: %s\n", what);
  std::_Exit(1);
}

void run(const Block& given) {
  block = &given;
  const std::span used(threads, blockDim.x);
  for (Thread& thread : used) {
    thread.fiber.reset(thread_main);
    thread.stop = Stop::barrier;
    // Keeps the vectors' memory.
    thread.state.copies.clear();
    thread.state = {.copies = std::move(thread.state.copies),
                    .wgmmas = std::move(thread.state.wgmmas)};
  }
  std::ranges::fill(given.shared, given.poison);
  unpublished = false;
  Changes* hidden = given.earlier_writes;
  if (hidden) hidden->swap();

  const unsigned warps = blockDim.x / 32;
  for (Stop stop = Stop::barrier; stop != Stop::end;) {
    stop = run_warp(in_order(0, warps));
    for (unsigned i = 1; i < warps; ++i) {
      if (run_warp(in_order(i, warps)) != stop) fault("not every warp comes to a barrier");
    }
    unpublished = std::ranges::any_of(used, [](const Thread& t) { return t.state.unpublished; });
    if (stop == Stop::earlier_kernels && hidden) {
      hidden->swap();
      hidden = nullptr;
    }
  }
  if (hidden) fault("a kernel that starts early never waits for the earlier ones");
}

const Block& this_block() { return *block; }
ThreadState& this_thread() { return threads[threadIdx.x].state; }
bool unpublished_at_barrier() { return unpublished; }

uint4* shared_chunk(std::uint32_t address) {
  const std::size_t offset = address - kSharedStart;
  if (offset + sizeof(uint4) > block->shared.size()) fault("an address is outside shared memory");
  if (offset % sizeof(uint4) != 0) fault("an address in shared memory is misaligned");
  return reinterpret_cast<uint4*>(&block->shared[offset]);
}

void join_warp(void (*instruction)(const Lanes&), void* operands) {
  Thread& thread = threads[threadIdx.x];
  thread.instruction = instruction;
  thread.operands = operands;
  stop_at(Stop::warp);
}

}  // namespace emulator

void __syncthreads() { emulator::stop_at(emulator::Stop::barrier); }

void gptkern::cuda::wait_for_earlier_kernels() {
  if (emulator::block->earlier_writes) emulator::stop_at(emulator::Stop::earlier_kernels);
}
