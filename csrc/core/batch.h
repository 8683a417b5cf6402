// The input of one forward pass: the new tokens of many sequences, end to end, with no padding.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/types.h"

namespace gptkern {

// The keys and values of kPagePositions positions, for all layers, in a device's memory and order.
// The last owner may let go on any thread, while the backend runs other work.
using Page = std::shared_ptr<std::byte>;

// One sequence's rows in a batch. They stand at positions start, start + 1, and so on.
struct Segment {
  Index first_row = 0;
  Index rows = 0;
  Index start = 0;
  Index outputs = 1;  // how many of its last rows reach the head; at least 1

  // The positions before `start` are in `pages`, to which the pass adds the rest. Without pages
  // they are this batch's own rows from `prefix_row` on: that is how scored texts share a
  // beginning.
  std::span<const Page> pages = {};
  Index prefix_row = 0;

  // A sampled token depends on nothing but these and the logits.
  std::uint64_t seed = 0;
  Index generated = 0;  // tokens before that of the first output row
};

struct Batch {
  std::vector<Token> tokens;
  std::vector<Segment> segments;
  Index outputs = 0;

  Index rows() const { return static_cast<Index>(tokens.size()); }

  void clear() {
    tokens.clear();
    segments.clear();
    outputs = 0;
  }

  // Whether `more` rows would keep it within a budget. An empty batch takes any number.
  bool has_room(Index more, Index budget) const {
    return tokens.empty() || rows() + more <= budget;
  }

  // Appends `segment`, filling in where its rows are.
  void add(std::span<const Token> ids, Segment segment) {
    segment.first_row = rows();
    segment.rows = static_cast<Index>(ids.size());
    tokens.insert(tokens.end(), ids.begin(), ids.end());
    segments.push_back(segment);
    outputs += segment.outputs;
  }
};

}  // namespace gptkern
