#include "cpu/memory.h"

#include <cstring>
#include <new>
#include <string>

#include "core/errors.h"
#include "cpu/kernels.h"
#include "system/mapping.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace gptkern::cpu {
namespace {

constexpr std::align_val_t kAlignment{kCacheLine};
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
    auto* memory = static_cast<std::byte*>(operator new(size, kAlignment, std::nothrow));
    if (memory == nullptr) fail(bytes);
    std::memset(memory, 0, size);
    fence(memory, bytes, size);
    return {memory, [](std::byte* block) { operator delete(block, kAlignment); }};
  }
  const system::Mapping mapping = system::map_pages(bytes);
  if (mapping.base == nullptr) fail(bytes);
  const Index size = static_cast<Index>(mapping.size), skip = mapping.start - mapping.base;
  fence(mapping.base, 0, skip);
  fence(mapping.start, bytes, size - skip);
  return {mapping.start, [mapping, size](std::byte*) {
            fence(mapping.base, size, size);  // for whoever gets these addresses next
            system::unmap_pages(mapping);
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
