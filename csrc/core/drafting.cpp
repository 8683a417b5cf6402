// The part of Generation that guesses tokens and checks them.
#include "core/drafting.h"

#include <chrono>

#include "core/generation.h"

namespace gptkern {

// How many guesses every active row's cache could take after its last token.
Index Generation::room_for_guesses() const {
  if (!capacity_.drafts || options_.drafting == Drafting::never) return 0;
  if (std::ssize(active_) > kDraftedSequences) return 0;
  Index room = model_.shape().context_length;
  for (const Index index : active_) {
    const Row& row = rows_[index];
    const bool decoding = row.cache && row.cached + 1 == std::ssize(row.tokens);
    room = std::min(room, decoding ? row.reserved - row.cached - 1 : 0);
  }
  return room;
}

void Generation::draft_or_step(Index room, NewTokens& news) {
  const bool always = options_.drafting == Drafting::always;
  if (!model_.ready_to_draft(always ? kStepsWorthADraft : room)) return step(news);

  DraftAccount& account = model_.draft_account();
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [start] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  if (!always && !account.pays()) {
    step(news);
    return account.add_plain_step(seconds());
  }
  // Equal rounds, so that the last is not a check of next to nothing.
  guess(room / (room / (kGuesses + 1) + 1));
  check_guesses(news);
  if (!always) account.add_round(seconds(), double(news.size()) / double(active_.size()));
}

// The draft reads the real keys and values, and adds rough ones that the check overwrites.
void Generation::guess(Index count) {
  for (const Index index : active_) rows_[index].guesses.assign(1, rows_[index].tokens.back());
  for (Index ahead = 0; ahead < count; ++ahead) {
    batch_.clear();
    batch_.draft = true;
    for (const Index index : active_) {
      add_to_batch(rows_[index], std::span(rows_[index].guesses).last(1), ahead, 1);
    }
    const Token* token = run_batch(1).data();
    for (const Index index : active_) rows_[index].guesses.push_back(*token++);
  }
}

// Each pick is what a plain step would give, as long as the guesses before it were right.
void Generation::check_guesses(NewTokens& news) {
  batch_.clear();
  for (const Index index : active_) {
    add_to_batch(rows_[index], rows_[index].guesses, 0, std::ssize(rows_[index].guesses));
  }
  const Token* picks = run_batch(1).data();
  for (const Index index : active_) {
    const std::vector<Token>& guesses = rows_[index].guesses;
    for (std::size_t i = 0; i < guesses.size() && (i == 0 || guesses[i] == picks[i - 1]); ++i) {
      append(index, picks[i], news);
    }
    picks += guesses.size();
  }
}

}  // namespace gptkern
