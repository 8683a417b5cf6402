// The errors that the bindings turn into Python's. std::invalid_argument becomes ValueError, and
// std::runtime_error RuntimeError.
#pragma once

#include <new>
#include <stdexcept>
#include <string>
#include <utility>

namespace gptkern {

// Becomes MemoryError.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace gptkern
