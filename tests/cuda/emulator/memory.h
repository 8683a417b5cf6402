// The device's memory: blocks of the host's heap, which AddressSanitizer fences.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace emulator {

// New memory is full of NaN.
void* allocate(std::size_t bytes);
bool release(void* memory);
bool is_allocated(const void* start, std::size_t bytes);
std::size_t bytes_allocated();

// A copy of all of it. Nothing may be allocated or released while one is in use.
class Snapshot {
 public:
  Snapshot();

 private:
  friend class Changes;
  std::vector<std::byte> bytes_;
};

// The words that differ from a snapshot's.
class Changes {
 public:
  explicit Changes(const Snapshot& before);

  // Puts the snapshot's words back, keeping the present ones for the next call.
  void swap();
  bool operator==(const Changes&) const = default;

 private:
  struct Word {
    std::byte* address;
    std::size_t size;
    std::array<std::byte, 16> other;
    bool operator==(const Word&) const = default;
  };
  std::vector<Word> words_;
};

}  // namespace emulator
