// A kernel, with the type of its one argument erased.
#pragma once

#include <cstddef>

namespace emulator {

struct Kernel {
  void (*code)();
  std::size_t argument_bytes;
  void (*call)(void (*code)(), const void* argument);
};

// Returns the handle that the runtime's functions take.
const void* register_kernel(const Kernel& kernel);

}  // namespace emulator
