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
  PageLayout(Index heads, Index head_dim, bool int16)
      : heads_(heads), head_dim_(head_dim), int16_(int16) {}

  // The same for one head alone.
  PageLayout of_one_head() const { return {1, head_dim_, int16_}; }

  Index value_width() const { return round_up(head_dim_, 16); }
  Index bytes() const { return heads_ * head_bytes(); }

  Pages head(std::byte* const* table, Index head) const {
    return {table, head * head_bytes(), head_dim_, key_rows(), value_width(), int16_};
  }

  // Copies at least the first `positions` positions.
  void copy(Executor& executor, const std::byte* from, Index positions, std::byte* to) const;

 private:
  // Enough rows for `count` channels of the keys, or positions of the values.
  Index rows_for(Index count) const {
    return int16_ ? round_up(count, 2 * kChunkWords) / 2 : count;
  }
  Index key_rows() const { return rows_for(head_dim_) + (int16_ ? kPageScaleRows : 0); }
  Index head_bytes() const {
    const Index words = key_rows() * kPagePositions + rows_for(kPagePositions) * value_width();
    return words * Index{sizeof(Word)};
  }

  Index heads_, head_dim_;
  bool int16_;
};

// New memory costs more in page faults than it does to fill, and beam search drops and takes pages
// at every step. So a few are kept, and one even when none is in use. There is no lock for a fork
// to leave held.
class PagePool : public std::enable_shared_from_this<PagePool> {
 public:
  explicit PagePool(Index page_bytes) : page_bytes_(page_bytes) {}
  ~PagePool() { free_spares(0); }

  Page take();

 private:
  using Memory = std::shared_ptr<std::byte>;

  void give_back(std::unique_ptr<Memory> memory);
  void free_spares(std::size_t kept);

  Index page_bytes_;
  std::atomic<Index> in_use_{0};
  std::array<std::atomic<Memory*>, 16> spares_{};
};

}  // namespace gptkern::cpu
