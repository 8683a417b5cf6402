#include "cpu/pages.h"

#include <cstring>
#include <span>

namespace gptkern::cpu {

void PageLayout::copy(Executor& executor, const std::byte* from, Index positions,
                      std::byte* to) const {
  constexpr Index kWordBytes = sizeof(Word);
  const Index row_bytes = kPagePositions * kWordBytes;
  const Index used_bytes = round_up(positions * kWordBytes, kCacheLine);
  executor.for_rows(heads_, head_bytes() / Index{sizeof(float)}, [&](Index head) {
    Index at = head * head_bytes();
    for (Index row = 0; row < key_rows(); ++row, at += row_bytes) {
      for (Index line = at; line < at + used_bytes; line += kCacheLine) {
        std::memcpy(to + line, from + line, kCacheLine);
      }
    }
    std::memcpy(to + at, from + at, rows_for(positions) * value_width() * kWordBytes);
  });
}

Page PagePool::take() {
  std::unique_ptr<Memory> memory;
  for (auto spare = spares_.begin(); !memory && spare != spares_.end(); ++spare) {
    memory.reset(spare->exchange(nullptr));
  }
  if (!memory) memory = std::make_unique<Memory>(allocate(page_bytes_));
  std::byte* const data = memory->get();
  ++in_use_;
  return {data, [pool = shared_from_this(), memory = std::move(memory)](std::byte*) mutable {
            pool->give_back(std::move(memory));
          }};
}

void PagePool::give_back(std::unique_ptr<Memory> memory) {
  // Whatever the slot held is passed on to the next, and freed if there is none.
  for (auto spare = spares_.begin(); memory && spare != spares_.end(); ++spare) {
    memory.reset(spare->exchange(memory.release()));
  }
  if (--in_use_ == 0) free_spares(1);
}

void PagePool::free_spares(std::size_t kept) {
  for (auto& spare : std::span(spares_).subspan(kept)) delete spare.exchange(nullptr);
}

}  // namespace gptkern::cpu
