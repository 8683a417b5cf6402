#include "cuda/pages.h"

#include <algorithm>

namespace gptkern::cuda {
namespace {

// Unless more is wanted at once, the pool doubles until it grows by this much at a time.
constexpr Index kLargestSlab = 128 << 20;

}  // namespace

std::vector<Page> PagePool::take(Index count) {
  const auto release = [pool = shared_from_this()](std::byte* page) { pool->give_back(page); };
  std::vector<Page> pages;
  pages.reserve(count);
  for (; count > 0; --count) pages.emplace_back(take_unused(count), release);
  return pages;
}

// One page, of `wanted` that are about to be taken.
std::byte* PagePool::take_unused(Index wanted) {
  device_limits();  // throws after a fork, which may have left the mutex locked
  const std::lock_guard lock(mutex_);
  if (unused_.empty()) {
    const Index count = std::max<Index>(std::min(pages_, kLargestSlab / page_bytes_), wanted);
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
