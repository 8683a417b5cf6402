// The KV cache: pages of 64 positions, each (layers, heads, keys then values, positions, head_dim).
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/batch.h"
#include "cuda/runtime.h"

namespace gptkern::cuda {

// Keeps the pages of finished sequences for the next ones, since allocating stalls the device.
class PagePool {
 public:
  explicit PagePool(Index page_bytes) : page_bytes_(page_bytes) {}

  std::vector<void*> take(Index count);
  void give_back(const std::vector<void*>& pages);

 private:
  Index page_bytes_;
  std::mutex mutex_;
  std::vector<Memory> slabs_;
  std::vector<void*> unused_;
};

class PagedCache final : public Cache {
 public:
  PagedCache(std::shared_ptr<PagePool> pool, Index pages)
      : pool_(std::move(pool)), pages_(pool_->take(pages)) {}
  ~PagedCache() override { pool_->give_back(pages_); }

  const std::vector<void*>& pages() const { return pages_; }

 private:
  std::shared_ptr<PagePool> pool_;
  std::vector<void*> pages_;
};

}  // namespace gptkern::cuda
