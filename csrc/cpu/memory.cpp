#include "cpu/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "core/errors.h"

namespace gptkern::cpu {
namespace {

constexpr Index kCacheLine = 64;
constexpr Index kHugePage = 2 << 20;
// Memory that is mapped goes back to the system when freed; the heap's may not.
constexpr Index kSmallestMapping = 256 << 10;
constexpr Index kLargestSlab = 64 << 20;

[[noreturn]] void fail(Index bytes) {
  throw OutOfMemory("gptkern could not allocate " + std::to_string(bytes) + " bytes");
}

}  // namespace

std::shared_ptr<std::byte> allocate(Index bytes) {
  if (bytes < kSmallestMapping) {
    const Index size = round_up(std::max<Index>(bytes, 1), kCacheLine);
    void* memory = std::aligned_alloc(kCacheLine, size);
    if (memory == nullptr) fail(bytes);
    return {static_cast<std::byte*>(std::memset(memory, 0, size)), std::free};
  }
  const Index size = bytes + kHugePage;
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail(bytes);
  const auto skip = -reinterpret_cast<std::uintptr_t>(mapping) % kHugePage;
  std::byte* start = static_cast<std::byte*>(mapping) + skip;
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return {start, [mapping, size](std::byte*) { munmap(mapping, size); }};
}

std::shared_ptr<std::byte> Arena::take(Index bytes) {
  bytes = round_up(bytes, kCacheLine);
  if (!slab_ || used_ + bytes > size_) {
    // Slabs grow with the model, so that a tiny one stays tiny.
    const Index size = std::max(bytes, std::min(total_, kLargestSlab));
    slab_ = allocate(size);
    size_ = size;
    used_ = 0;
  }
  std::shared_ptr<std::byte> piece(slab_, slab_.get() + used_);
  used_ += bytes;
  total_ += bytes;
  return piece;
}

}  // namespace gptkern::cpu
