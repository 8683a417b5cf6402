// Every launch runs twice from the same memory, and must write the same bits. The second time, the
// blocks, warps and lanes go backwards, undefined shared memory holds another value, and a kernel
// that may start early does so before any kernel of its graph has written anything.
#include "launch.h"

#include <cstdlib>
#include <memory>
#include <optional>

#include "block.h"

namespace emulator {
namespace {

constexpr std::byte kNaN{0xff}, kHuge{0x7e};

void run_grid(const Launch& launch, bool has_wgmma, bool second, Changes* earlier_writes) {
  void* shared = nullptr;
  if (posix_memalign(&shared, 1024, launch.shared_bytes) != 0) throw std::bad_alloc();
  const std::unique_ptr<void, void (*)(void*)> owner(shared, std::free);
  const Block block{.kernel = launch.kernel,
                    .argument = launch.argument.data(),
                    .shared = {static_cast<std::byte*>(shared), launch.shared_bytes},
                    .has_wgmma = has_wgmma,
                    .backwards = second,
                    .poison = second ? kHuge : kNaN,
                    .earlier_writes = earlier_writes};
  blockDim.x = launch.threads;
  for (unsigned i = 0; i < launch.blocks; ++i) {
    blockIdx.x = second ? launch.blocks - 1 - i : i;
    run(block);
  }
}

// Undoes the writes since `before`, and returns them.
Changes undo(const Snapshot& before) {
  Changes changes(before);
  changes.swap();
  return changes;
}

}  // namespace

void run_in_order(std::span<const Launch> launches, bool has_wgmma) {
  // For published models, which are too large to copy at every launch.
  if (std::getenv("GPTKERN_EMULATOR_ONCE")) {
    for (const Launch& launch : launches) run_grid(launch, has_wgmma, false, nullptr);
    return;
  }
  std::optional<Snapshot> settled;  // memory as of the last launch that could not start early
  for (const Launch& launch : launches) {
    std::optional<Changes> earlier_writes;
    if (launch.early && settled) earlier_writes.emplace(*settled);
    Snapshot before;
    run_grid(launch, has_wgmma, false, nullptr);
    const Changes first = undo(before);
    run_grid(launch, has_wgmma, true, earlier_writes ? &*earlier_writes : nullptr);
    Changes second = undo(before);
    if (first != second)
      fault("two runs of a kernel differ: it has a race, or reads undefined data");
    second.swap();
    if (!earlier_writes) settled = std::move(before);
  }
}

}  // namespace emulator
