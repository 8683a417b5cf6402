// How a token is chosen from a row of logits.
#pragma once

#include <cstdint>
#include <numeric>
#include <span>

#include "core/types.h"

namespace gptkern {

// The options apply in this order. Among equal logits the lowest id comes first.
struct Sampling {
  Index choices = 0;      // only ids below this are picked: a vocabulary may be padded
  float temperature = 0;  // 0 is greedy
  Index top_k = 0;        // 0 keeps all
  float top_p = 1;        // keeps the token that crosses it
  float min_p = 0;        // keeps tokens at least this many times as likely as the likeliest

  bool operator==(const Sampling&) const = default;
};

// What a device picks from logits among which one is NaN.
constexpr Token kNanPick = -2;

// SplitMix64's finaliser.
constexpr std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

constexpr std::uint64_t mix(std::uint64_t key, Index count) {
  return scramble(key + (static_cast<std::uint64_t>(count) + 1) * 0x9e3779b97f4a7c15);
}

// Sampling uses the Gumbel-max trick: the kept token with the largest weight / -log(1 - uniform) is
// each one with a chance in proportion to its weight. A small change in the logits seldom changes
// which that is, so a draft, another number type or another device mostly draws the same token.
//
// The draws have no state, so threads and batch neighbours cannot change them.
class GumbelNoise {
 public:
  constexpr GumbelNoise(std::uint64_t seed, Index generated) : key_(mix(seed, generated)) {}

  // Strictly between 0 and 1.
  constexpr double uniform(Token id) const {
    return static_cast<double>(static_cast<std::int64_t>(mix(key_, id) >> 11 | 1)) * 0x1p-53;
  }

 private:
  std::uint64_t key_;
};

// With the seed alone, one lucky token would be drawn after every prompt.
inline std::uint64_t seed_after(std::span<const Token> prompt, std::uint64_t seed) {
  return std::accumulate(prompt.begin(), prompt.end(), scramble(seed), mix);
}

// A prompt's first sample is the one that it gets alone.
constexpr std::uint64_t seed_of_sample(std::uint64_t seed, Index sample) {
  return sample == 0 ? seed : mix(~seed, sample);
}

}  // namespace gptkern
