#include "cpu/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "core/errors.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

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

// The sanitizer knows only where the heap's blocks end: not mappings, slabs or spare capacity.
#ifdef __SANITIZE_ADDRESS__
constexpr Index kArenaGap = 4096;

void fence(const std::byte* memory, Index used, Index size) {
  ASAN_UNPOISON_MEMORY_REGION(memory, used);
  ASAN_POISON_MEMORY_REGION(memory + used, size - used);
}
#else
constexpr Index kArenaGap = 0;

void fence(const std::byte*, Index, Index) {}
#endif

std::shared_ptr<std::byte> allocate(Index bytes) {
  if (bytes < kSmallestMapping) {
    const Index size = round_up(std::max<Index>(bytes, 1), kCacheLine);
    auto* memory = static_cast<std::byte*>(std::aligned_alloc(kCacheLine, size));
    if (memory == nullptr) fail(bytes);
    std::memset(memory, 0, size);
    fence(memory, bytes, size);
    return {memory, std::free};
  }
  const Index size = bytes + kHugePage;
  auto* mapping = static_cast<std::byte*>(
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (mapping == MAP_FAILED) fail(bytes);
  const auto skip = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(mapping) % kHugePage);
  std::byte* start = mapping + skip;
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  fence(mapping, 0, skip);
  fence(start, bytes, size - skip);
  return {start, [mapping, size](std::byte*) {
            fence(mapping, size, size);  // for whoever gets these addresses next
            munmap(mapping, size);
          }};
}

std::shared_ptr<std::byte> Arena::take(Index bytes) {
  const Index room = round_up(bytes, kCacheLine) + kArenaGap;
  if (!slab_ || used_ + room > size_) {
    // Slabs grow with the model, so that a tiny one stays tiny.
    const Index size = std::max(room, std::min(total_, kLargestSlab));
    slab_ = allocate(size);
    size_ = size;
    used_ = 0;
  }
  std::shared_ptr<std::byte> piece(slab_, slab_.get() + used_);
  fence(piece.get(), bytes, room);
  used_ += room;
  total_ += room;
  return piece;
}

}  // namespace gptkern::cpu
