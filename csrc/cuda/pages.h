// Pages of keys and values, each (layers, heads, keys then values, positions, head_dim).
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/batch.h"
#include "cuda/runtime.h"

namespace gptkern::cuda {

// Keeps the pages of finished sequences for the next ones, since allocating stalls the device.
class PagePool : public std::enable_shared_from_this<PagePool> {
 public:
  explicit PagePool(Index page_bytes) : page_bytes_(page_bytes) {}

  // All or none, so that a request that cannot fit does not leave the pool holding the whole card.
  std::vector<Page> take(Index count);

 private:
  std::byte* take_unused(Index wanted);
  void give_back(std::byte* page);

  Index page_bytes_;
  std::mutex mutex_;
  std::vector<Memory> slabs_;
  Index pages_ = 0;
  std::vector<std::byte*> unused_;  // has room for all, so that giving back cannot fail
};

}  // namespace gptkern::cuda
