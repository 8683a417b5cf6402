// Zeroed memory that is aligned for vectors and, when large, on huge pages.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

#include "core/types.h"

namespace gptkern::cpu {

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

// Throws OutOfMemory.
std::shared_ptr<std::byte> allocate(Index bytes);

// Tells AddressSanitizer, in a build that has it, that only the first `used` bytes may be touched.
void fence(const std::byte* memory, Index used, Index size);

// Lays matrices end to end in large slabs, so that the small ones get huge pages too.
class Arena {
 public:
  std::shared_ptr<std::byte> take(Index bytes);

 private:
  std::shared_ptr<std::byte> slab_;
  Index size_ = 0, used_ = 0, total_ = 0;
};

// Working memory that only grows, so that a step allocates nothing. Growing loses its contents.
template <class T>
class Scratch {
 public:
  T* reserve(Index count) {
    if (count > capacity_ || !memory_) {
      // A window that grows by a token each step must not allocate each step.
      const Index capacity = std::max(count, capacity_ + capacity_ / 4);
      capacity_ = 0;
      memory_.reset();
      memory_ = allocate(capacity * Index{sizeof(T)});
      capacity_ = capacity;
    }
    fence(memory_.get(), count * Index{sizeof(T)}, capacity_ * Index{sizeof(T)});
    return data();
  }

  T* data() const { return reinterpret_cast<T*>(memory_.get()); }

 private:
  std::shared_ptr<std::byte> memory_;
  Index capacity_ = 0;
};

}  // namespace gptkern::cpu
