#include "core/sequence.h"

#include <algorithm>

#include "core/errors.h"

namespace gptkern {
namespace {

Index pages_for(Index positions) { return (positions + kPagePositions - 1) / kPagePositions; }

}  // namespace

Sequence::Sequence(Index context_length, Index keep) : context_length_(context_length) {
  require(keep >= 1 && keep <= context_length, "keep is out of range");
  window_step_ = context_length - keep + 1;
}

// It depends on the length alone, so the logits do not depend on how the ids came about.
Index Sequence::window_start() const {
  const Index excess = std::max<Index>(size() - context_length_, 0);
  return (excess + window_step_ - 1) / window_step_ * window_step_;
}

void Sequence::append(std::span<const Token> ids) {
  const Index start = window_start();
  ids_.append(ids);
  if (window_start() != start) drop_cache();
}

void Sequence::truncate(Index size) {
  require(size >= 0 && size <= this->size(), "a sequence cannot be cut to that length");
  const Index start = window_start();
  ids_.truncate(size);
  keep_cached(window_start() == start ? std::min(cached_, size - start) : 0);
}

void Sequence::uncache_last(Index count) {
  cached_ = std::clamp<Index>(window_size() - count, 0, cached_);
}

void Sequence::keep_cached(Index positions) {
  cached_ = positions;
  pages_.resize(pages_for(positions));
}

Segment Sequence::next_segment(const Model& model, bool cache, Index ahead) {
  Device& device = model.device();
  if (cached_ == 0 && !cache) {
    drop_cache();
    return {.text = text};
  }
  const Index first = cached_ / kPagePositions, end = pages_for(window_size() + ahead);
  for (Index index = first; index < std::min<Index>(end, std::ssize(pages_)); ++index) {
    if (pages_[index].use_count() == 1) continue;
    const Page own = device.make_pages(model.cache(), 1).front();
    const Index filled = cached_ - index * kPagePositions;
    if (filled > 0) device.copy_page(model.cache(), pages_[index], filled, own);
    pages_[index] = own;
  }
  if (end > std::ssize(pages_)) {
    const std::vector<Page> more = device.make_pages(model.cache(), end - std::ssize(pages_));
    pages_.insert(pages_.end(), more.begin(), more.end());
  }
  return {.start = cached_, .pages = pages_, .text = text};
}

}  // namespace gptkern
