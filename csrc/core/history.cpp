#include "core/history.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/interrupt.h"
#include "system/threads.h"

namespace gptkern {

// Copies that have parted within this many ids still share their log.
constexpr Index kRecentIds = 64;

// Orders n-grams, each given by where it starts. A shorter run comes before all that begin with it.
struct NgramOrder {
  using is_transparent = void;

  std::span<const Token> run(Index start) const { return std::span(*ids).subspan(start, n); }
  static std::span<const Token> run(std::span<const Token> given) { return given; }
  bool operator()(const auto& a, const auto& b) const {
    return std::ranges::lexicographical_compare(run(a), run(b));
  }

  const std::vector<Token>* ids;
  Index n;
};

struct Ngrams {
  explicit Ngrams(NgramOrder order) : starts(order) {}

  std::set<Index, NgramOrder> starts;  // of each one's first occurrence
  Index next_start = 0;
};

struct History::Log {
  // Brought up to date when asked for, so that only penalties pay for them.
  const auto& ngrams(Index n) {
    Ngrams& found = by_length.try_emplace(n, NgramOrder{&ids, n}).first->second;
    for (; found.next_start + n <= std::ssize(ids); ++found.next_start) {
      found.starts.insert(found.next_start);
      check_interrupt();
    }
    return found.starts;
  }

  std::vector<Token> ids;
  std::map<Index, Ngrams> by_length;
};

History::History() : log_(std::make_shared<Log>()) {}

std::vector<Token> History::between(Index first, Index end) const {
  const auto logged = log_->ids.begin();
  std::vector<Token> ids(logged + std::min(first, logged_), logged + std::min(end, logged_));
  ids.insert(ids.end(), recent_.begin() + std::max<Index>(first - logged_, 0),
             recent_.begin() + std::max<Index>(end - logged_, 0));
  return ids;
}

Index History::common_size(const History& other) const {
  const Index shared = log_ == other.log_ ? std::min(logged_, other.logged_) : 0;
  const auto ours = between(shared, size()), theirs = other.between(shared, other.size());
  return shared + (std::ranges::mismatch(ours, theirs).in1 - ours.begin());
}

std::vector<Token> History::followers(Index end, Index stem) const {
  std::vector<Token> found;
  if (stem >= end) return found;
  const Index logged = std::min(logged_, end);
  const std::vector<Token> rest = between(std::max<Index>(logged - stem, 0), end);
  const auto last = std::span(rest).last(stem);
  const auto has_stem = [last](const Token* run) {
    return std::equal(last.begin(), last.end(), run);
  };
  const auto& starts = log_->ngrams(stem + 1);
  for (auto at = starts.lower_bound(last); at != starts.end() && has_stem(&log_->ids[*at]); ++at) {
    if (*at + stem < logged) found.push_back(log_->ids[*at + stem]);
  }
  for (Index start = 0; start + stem < std::ssize(rest); ++start) {
    if (has_stem(&rest[start])) found.push_back(rest[start + stem]);
  }
  return found;
}

void History::append(std::span<const Token> ids) {
  const std::lock_guard guard(system::brief_mutex());
  recent_.insert(recent_.end(), ids.begin(), ids.end());
  if (std::ssize(recent_) < 2 * kRecentIds) return;
  const auto kept = recent_.end() - kRecentIds;
  // Another copy may have logged these ids already, or others in their place.
  const auto [ours, theirs] =
      std::mismatch(recent_.begin(), kept, log_->ids.begin() + logged_, log_->ids.end());
  if (ours != kept && theirs != log_->ids.end()) {
    auto own = std::make_shared<Log>();
    own->ids.assign(log_->ids.begin(), theirs);
    log_ = std::move(own);
  }
  log_->ids.insert(log_->ids.end(), ours, kept);
  const Index moved = kept - recent_.begin();
  recent_ = {kept, recent_.end()};
  logged_ += moved;
}

void History::truncate(Index size) {
  const std::lock_guard guard(system::brief_mutex());
  logged_ = std::min(logged_, size);
  recent_.resize(size - logged_);
}

}  // namespace gptkern
