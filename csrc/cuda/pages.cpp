#include "cuda/pages.h"

#include <algorithm>

namespace gptkern::cuda {
namespace {

// The pool doubles until it grows by this much at a time.
constexpr Index kLargestSlab = 128 << 20;

}  // namespace

Page PagePool::take() {
  return {take_unused(), [pool = shared_from_this()](std::byte* page) { pool->give_back(page); }};
}

std::byte* PagePool::take_unused() {
  device_limits();  // throws after a fork, which may have left the mutex locked
  const std::lock_guard lock(mutex_);
  if (unused_.empty()) {
    const Index count = std::max<Index>(std::min(pages_, kLargestSlab / page_bytes_), 1);
    unused_.reserve(pages_ + count);
    std::byte* slab = slabs_.emplace_back(allocate(count * page_bytes_)).get();
    for (Index page = 0; page < count; ++page) unused_.push_back(slab + page * page_bytes_);
    pages_ += count;
  }
  std::byte* page = unused_.back();
  unused_.pop_back();
  return page;
}

// Kernels may still be using it, but the next user's kernels follow those on the same stream.
void PagePool::give_back(std::byte* page) {
  if (lost_to_fork()) return;
  const std::lock_guard lock(mutex_);
  unused_.push_back(page);
}

}  // namespace gptkern::cuda
