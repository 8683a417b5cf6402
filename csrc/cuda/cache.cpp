#include "cuda/cache.h"

namespace gptkern::cuda {

std::vector<void*> PagePool::take(Index count) {
  device_limits();  // throws after a fork, which may have left the mutex locked
  const std::lock_guard lock(mutex_);
  if (const Index missing = count - std::ssize(unused_); missing > 0) {
    std::byte* slab = slabs_.emplace_back(allocate(missing * page_bytes_)).get();
    for (Index page = 0; page < missing; ++page) unused_.push_back(slab + page * page_bytes_);
  }
  std::vector<void*> pages(unused_.end() - count, unused_.end());
  unused_.resize(unused_.size() - count);
  return pages;
}

// Kernels may still be using them, but the next user's kernels follow those on the same stream.
void PagePool::give_back(const std::vector<void*>& pages) {
  if (lost_to_fork()) return;
  const std::lock_guard lock(mutex_);
  unused_.insert(unused_.end(), pages.begin(), pages.end());
}

}  // namespace gptkern::cuda
