// Token ids, with the keys and values that have been computed for them.
#pragma once

#include <span>
#include <vector>

#include "core/history.h"
#include "core/model.h"

namespace gptkern {

// A copy is a fork. It shares every page, and the first to write into a shared page copies that
// one.
//
// The model sees only the ids' *window*. When an id no longer fits, the window moves on to the last
// `keep` ids. Positions are numbered from the window's start, so every move empties the cache.
class Sequence {
 public:
  Sequence(Index context_length, Index keep);

  const History& history() const { return ids_; }
  Index size() const { return ids_.size(); }
  std::vector<Token> ids_from(Index first) const { return ids_.between(first, size()); }
  // How many ids can be appended before the window moves.
  Index room() const { return context_length_ - window_size(); }

  // Whether the window moves with every id that is appended or dropped, so that no cache can serve.
  bool slides() const { return window_step_ == 1 && size() > context_length_; }

  // The pages hold the window's first cached() positions. A pass must run the others.
  Index cached() const { return cached_; }
  Index uncached() const { return window_size() - cached_; }
  std::vector<Token> uncached_ids() const { return ids_from(window_start() + cached_); }

  void append(std::span<const Token> ids);
  void append(Token id) { append({&id, 1}); }
  void truncate(Index size);
  // Has the next pass run at least the last `count` ids.
  void uncache_last(Index count);
  void drop_cache() { keep_cached(0); }

  // The segment that runs the uncached ids, with pages of its own for them and `ahead` more. If
  // nothing is cached yet, pages are made only with `cache`. The sequence must not change before
  // the pass ends; mark_cached() then tells it that it did.
  Segment next_segment(const Model& model, bool cache, Index ahead = 0);
  void mark_cached() { cached_ = pages_.empty() ? 0 : window_size(); }

  Index text = 0;  // its index in the list of the call that is running it, for hooks

 private:
  Index window_start() const;
  Index window_size() const { return size() - window_start(); }
  void keep_cached(Index positions);

  Index context_length_;
  Index window_step_;
  History ids_;
  std::vector<Page> pages_;
  Index cached_ = 0;
};

}  // namespace gptkern
