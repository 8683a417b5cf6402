// The input of one forward pass: the new tokens of many sequences, end to end, with no padding.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/types.h"

namespace gptkern {

// One sequence's keys and values, for all layers, in pages of 64 positions. Backends subclass it.
// It may be destroyed on any thread, while its backend runs other work.
struct Cache {
  virtual ~Cache() = default;
};

// One sequence's rows in a batch. They stand at positions start, start + 1, and so on.
struct Sequence {
  Index first_row = 0;
  Index rows = 0;
  Index start = 0;
  Index outputs = 0;  // how many of its last rows reach the head; at least 1

  // The positions before `start` are in `cache`, which the pass extends. Without a cache they are
  // this batch's own rows from `prefix_row` on: that is how sequences share a context.
  Cache* cache = nullptr;
  Index prefix_row = 0;

  // A sampled token depends on nothing but these and the logits.
  std::uint64_t seed = 0;
  Index generated = 0;  // tokens before that of the first output row
};

struct Batch {
  std::vector<Token> tokens;
  std::vector<Sequence> sequences;
  Index outputs = 0;
  bool draft = false;  // its picks are only guesses, so it may be rough

  Index rows() const { return static_cast<Index>(tokens.size()); }

  void clear() {
    tokens.clear();
    sequences.clear();
    outputs = 0;
    draft = false;
  }

  // Appends `sequence`, filling in where its rows are.
  void add(std::span<const Token> ids, Sequence sequence) {
    sequence.first_row = rows();
    sequence.rows = static_cast<Index>(ids.size());
    tokens.insert(tokens.end(), ids.begin(), ids.end());
    sequences.push_back(sequence);
    outputs += sequence.outputs;
  }
};

}  // namespace gptkern
