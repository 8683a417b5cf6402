// All the ids of a sequence. To copy it, or to ask what has come before, costs no more as it grows.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/types.h"

namespace gptkern {

// Beams, drafts and generations differ from their origin only near the end. So each copy has its
// own recent ids, and shares a log of the earlier ones. Whoever reads or changes the ids of a copy
// holds the model's turn. For size() and between(), system::brief_mutex() will do instead.
class History {
 public:
  History();

  Index size() const { return logged_ + std::ssize(recent_); }
  std::vector<Token> between(Index first, Index end) const;
  // How many first ids the two have in common.
  Index common_size(const History& other) const;
  // Among the first `end` ids, those that follow an earlier occurrence of the last `stem` of them.
  // They are in rising order but for the last few, which may also repeat.
  std::vector<Token> followers(Index end, Index stem) const;

  void append(std::span<const Token> ids);
  void truncate(Index size);

 private:
  struct Log;

  std::shared_ptr<Log> log_;  // only ever grows
  Index logged_ = 0;          // how many of its first ids are ours
  std::vector<Token> recent_;
};

}  // namespace gptkern
