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

// NaN loses no comparison, so it would pass for a first choice.
class NotFinite : public std::runtime_error {
 public:
  NotFinite()
      : std::runtime_error(
            "the model's logits are NaN or infinite, so nothing can be ranked: its weights, or "
            "the values that a hook gave, overflow float32") {}
};

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace gptkern
