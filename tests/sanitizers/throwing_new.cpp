// A sanitizer's operator new ends the process where the real one throws, and tests ask for
// terabytes on purpose. The linker sends the engine's calls here instead.
#include <cstddef>
#include <new>

extern "C" void* __wrap__Znwm(std::size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
