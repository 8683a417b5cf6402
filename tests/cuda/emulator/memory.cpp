#include "memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <new>

namespace emulator {
namespace {

constexpr std::size_t kAlignment = 256;  // as cudaMalloc promises

// Never destroyed, since models may be freed while the process exits.
auto& allocations = *new std::map<std::byte*, std::size_t, std::less<>>;

}  // namespace

void* allocate(std::size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, kAlignment, bytes) != 0) throw std::bad_alloc();
  allocations[static_cast<std::byte*>(memory)] = bytes;
  return std::memset(memory, 0xff, bytes);
}

bool release(void* memory) {
  if (allocations.erase(static_cast<std::byte*>(memory)) == 0) return false;
  std::free(memory);
  return true;
}

bool is_allocated(const void* start, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  const auto after = allocations.upper_bound(first);
  if (after == allocations.begin()) return false;
  const auto [base, size] = *std::prev(after);
  return first + bytes <= base + size;
}

std::size_t bytes_allocated() {
  std::size_t total = 0;
  for (const auto& [base, size] : allocations) total += size;
  return total;
}

Snapshot::Snapshot() {
  bytes_.reserve(bytes_allocated());
  for (const auto& [base, size] : allocations) bytes_.insert(bytes_.end(), base, base + size);
}

Changes::Changes(const Snapshot& before) {
  const std::byte* old = before.bytes_.data();
  for (const auto& [base, size] : allocations) {
    if (std::memcmp(base, old, size) != 0) {
      for (std::size_t at = 0; at < size; at += sizeof(Word::other)) {
        Word word{base + at, std::min(sizeof(Word::other), size - at), {}};
        if (std::memcmp(word.address, old + at, word.size) == 0) continue;
        std::copy_n(old + at, word.size, word.other.begin());
        words_.push_back(word);
      }
    }
    old += size;
  }
}

void Changes::swap() {
  for (Word& word : words_) {
    std::swap_ranges(word.address, word.address + word.size, word.other.begin());
  }
}

}  // namespace emulator
