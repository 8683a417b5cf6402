// Memory straight from the system, to which it goes back when freed.
#pragma once

#include <cstddef>

namespace gptkern::system {

// The bytes that were asked for begin at `start`. The rest only serves to align them.
struct Mapping {
  std::byte* base = nullptr;
  std::size_t size = 0;
  std::byte* start = nullptr;
};

// Zeroed, and on huge pages where any process may have them. `base` is null if there is no room.
Mapping map_pages(std::size_t bytes);
void unmap_pages(const Mapping& mapping);

}  // namespace gptkern::system
