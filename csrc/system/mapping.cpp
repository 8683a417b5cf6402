#include "system/mapping.h"

#include <cstdint>

#ifdef _WIN32
#include "system/win32.h"
#else
#include <sys/mman.h>
#endif

namespace gptkern::system {

#ifdef _WIN32

// Huge pages take a privilege that users lack, so there is nothing to align to. Committed pages
// count against the paging file at once, but take memory only when touched.
Mapping map_pages(std::size_t bytes) {
  auto* base = static_cast<std::byte*>(
      VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
  return {base, bytes, base};
}

void unmap_pages(const Mapping& mapping) { VirtualFree(mapping.base, 0, MEM_RELEASE); }

#else

Mapping map_pages(std::size_t bytes) {
  constexpr std::size_t kHugePage = 2 << 20;
  const std::size_t size = bytes + kHugePage;
  auto* base = static_cast<std::byte*>(
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (base == MAP_FAILED) return {};
  std::byte* start = base + -reinterpret_cast<std::uintptr_t>(base) % kHugePage;
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return {base, size, start};
}

void unmap_pages(const Mapping& mapping) { munmap(mapping.base, mapping.size); }

#endif

}  // namespace gptkern::system
