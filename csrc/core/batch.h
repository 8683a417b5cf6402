// The input of one forward pass: the new tokens of many sequences, end to end, with no padding.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/types.h"

namespace gptkern {

// The keys and values of kPagePositions positions, for all layers, in a device's memory and order.
// The last owner may let go on any thread, while the device runs other work.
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

  Index text = 0;  // its index in the caller's list, for hooks
};

struct Batch {
  std::vector<Token> tokens = {};
  std::vector<int> positions = {};    // of each row
  std::vector<int> output_rows = {};  // those that reach the head
  std::vector<Segment> segments = {};

  Index rows() const { return std::ssize(tokens); }
  Index outputs() const { return std::ssize(output_rows); }

  void clear() {
    tokens.clear();
    positions.clear();
    output_rows.clear();
    segments.clear();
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
    for (Index i = 0; i < segment.rows; ++i) {
      positions.push_back(int(segment.start + i));
      if (i >= segment.rows - segment.outputs) output_rows.push_back(int(segment.first_row + i));
    }
  }
};

using IdRows = std::span<const std::span<const Token>>;

// Calls use(batch) for batches of whole rows, without pages. Their outputs are all of a row's ids
// or, with `last_only`, its last.
template <class Use>
void for_each_batch(IdRows rows, bool last_only, Index budget, const Use& use) {
  Batch batch;
  for (auto row = rows.begin(); row != rows.end(); batch.clear()) {
    for (; row != rows.end() && batch.has_room(std::ssize(*row), budget); ++row) {
      batch.add(*row, {.outputs = last_only ? 1 : std::ssize(*row), .text = row - rows.begin()});
    }
    use(batch);
  }
}

}  // namespace gptkern
