// How a token is chosen from a row of logits.
#pragma once

#include <cstdint>

#include "core/types.h"

namespace gptkern {

// The options apply in this order. Among equal logits the lowest id comes first.
struct Sampling {
  Index choices = 0;      // only ids below this are picked: a vocabulary may be padded
  float temperature = 0;  // 0 is greedy
  Index top_k = 0;        // 0 keeps all
  float top_p = 1;        // keeps the token that crosses it

  bool operator==(const Sampling&) const = default;
};

// SplitMix64's finaliser.
constexpr std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// A uniform draw in [0, 1). It has no state, so threads and batch neighbours cannot change it.
constexpr double uniform_draw(std::uint64_t seed, Index generated) {
  const std::uint64_t count = static_cast<std::uint64_t>(generated) + 1;
  return static_cast<double>(scramble(scramble(seed) + count * 0x9e3779b97f4a7c15) >> 11) * 0x1p-53;
}

}  // namespace gptkern
