// Pages of keys and values: their order in memory, and where they come from.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "core/batch.h"
#include "cpu/executor.h"

namespace gptkern::cpu {

// A page holds `heads` heads, those of all layers, one after another. See Pages for one of them.
class PageLayout {
 public:
  PageLayout(Index heads, Index head_dim, bool bfloat16)
      : heads_(heads), head_dim_(head_dim), bfloat16_(bfloat16) {}

  bool bfloat16() const { return bfloat16_; }
  Index value_width() const { return round_up(head_dim_, 16); }
  Index bytes() const { return heads_ * head_bytes(); }

  Pages head(std::byte* const* table, Index head) const {
    return {table, head * head_bytes(), head_dim_, value_width(), bfloat16_};
  }

  // Copies at least the first `positions` positions.
  void copy(Executor& executor, const std::byte* from, Index positions, std::byte* to) const;

 private:
  Index element_bytes() const { return bfloat16_ ? 2 : 4; }
  Index head_bytes() const {
    return kPagePositions * (head_dim_ + value_width()) * element_bytes();
  }

  Index heads_, head_dim_;
  bool bfloat16_;
};

// New memory costs more in page faults than it does to fill, and beam search drops and takes pages
// at every step. So a few are kept, until none is in use. There is no lock for a fork to leave
// held.
class PagePool : public std::enable_shared_from_this<PagePool> {
 public:
  explicit PagePool(Index page_bytes) : page_bytes_(page_bytes) {}
  ~PagePool() { free_spares(); }

  Page take();

 private:
  using Memory = std::shared_ptr<std::byte>;

  void give_back(std::unique_ptr<Memory> memory);
  void free_spares();

  Index page_bytes_;
  std::atomic<Index> in_use_{0};
  std::array<std::atomic<Memory*>, 16> spares_{};
};

}  // namespace gptkern::cpu
