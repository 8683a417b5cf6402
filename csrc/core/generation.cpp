#include "core/generation.h"

#include <algorithm>
#include <mutex>

#include "core/errors.h"

namespace gptkern {

Generation::Generation(Model& model, std::span<const std::span<const Token>> prompts,
                       std::span<const std::uint64_t> seeds, const GenerationOptions& options)
    : model_(model), options_(options), capacity_(model.backend().capacity()) {
  const Shape& shape = model.shape();
  const Sampling& sampling = options.sampling;
  require(model.n_outputs() == shape.vocab_size, "a class head cannot generate");
  require(options.max_new_tokens >= 0, "max_new_tokens is negative");
  require(seeds.size() == prompts.size(), "there is not one seed for each row");
  require(sampling.choices >= 1 && sampling.choices <= shape.vocab_size &&
              sampling.temperature >= 0 && sampling.top_k >= 0 && sampling.top_p >= 0 &&
              sampling.top_p <= 1,
          "a sampling option is out of range");
  rows_.resize(prompts.size());
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    model.check_ids(prompts[i]);
    Row& row = rows_[i];
    row.prompt_length = std::min<Index>(std::ssize(prompts[i]), shape.context_length);
    row.tokens.assign(prompts[i].end() - row.prompt_length, prompts[i].end());
    row.seed = seed_after(row.tokens, seeds[i]);
  }
  unfinished_ = options.max_new_tokens > 0 ? std::ssize(rows_) : 0;
}

Generation::NewTokens Generation::advance() {
  const std::lock_guard lock(model_.turn());
  NewTokens news;
  if (unfinished_ == 0) return news;
  admit();
  const Index room = room_for_guesses();
  room > 0 ? draft_or_step(room, news) : step(news);
  return news;
}

void Generation::step(NewTokens& news) {
  const auto tokens = run_batch(fill_batch());
  const std::size_t width = batch_.sequences.size();
  for (std::size_t i = 0; i < tokens.size(); ++i) append(active_[i % width], tokens[i], news);
}

std::span<const Token> Generation::run_batch(Index most_steps) {
  return model_.backend().run_steps(most_steps, options_.sampling, [this] {
    model_.forward(batch_);
    model_.backend().pick(Buffer::stream, model_.head(), options_.sampling);
  });
}

// `ids` stand `ahead` positions after those that the row's cache is known to hold.
void Generation::add_to_batch(const Row& row, std::span<const Token> ids, Index ahead,
                              Index outputs) {
  batch_.add(ids, {.start = row.cached + ahead,
                   .outputs = outputs,
                   .cache = row.cache.get(),
                   .seed = row.seed,
                   .generated = row.generated() + ahead});
}

// A cache is no use to a row that takes one step, or whose window slides from the start.
Index Generation::positions_needed(const Row& row) const {
  const Index room = model_.shape().context_length - row.prompt_length;
  const Index fed_back = std::min(room, options_.max_new_tokens - 1);
  return options_.use_cache && fed_back > 0 ? row.prompt_length + fed_back : 0;
}

void Generation::admit() {
  std::erase_if(active_, [this](Index index) { return rows_[index].finished; });
  for (; next_waiting_ < std::ssize(rows_); ++next_waiting_) {
    Row& row = rows_[next_waiting_];
    if (row.finished) continue;
    const Index positions = positions_needed(row);
    const bool full =
        std::ssize(active_) == capacity_.sequences || reserved_ + positions > capacity_.positions;
    if (full && !active_.empty()) break;
    if (positions > 0) row.cache = model_.backend().make_cache(positions);
    row.reserved = positions;
    reserved_ += positions;
    active_.push_back(next_waiting_);
  }
}

// Returns how many steps the backend may take with this batch.
Index Generation::fill_batch() {
  batch_.clear();
  Index most = capacity_.steps_ahead;
  for (const Index index : active_) {
    Row& row = rows_[index];
    const Index length = std::ssize(row.tokens);
    // The two loops differ only here: feed what the cache lacks, or else the whole window.
    const Index count = std::min(length - row.cached, model_.shape().context_length);
    if (batch_.rows() > 0 && batch_.rows() + count > capacity_.batch_rows) break;
    add_to_batch(row, std::span(row.tokens).last(count), 0, 1);
    most = std::min(most, row.cache && count == 1 ? row.reserved - row.cached : 1);
  }
  return most;
}

void Generation::append(Index index, Token token, NewTokens& news) {
  Row& row = rows_[index];
  if (row.finished) return;
  if (token == options_.eos) return retire(index);
  if (row.cache) row.cached = std::ssize(row.tokens);
  row.tokens.push_back(token);
  news.emplace_back(index, token);
  if (row.generated() == options_.max_new_tokens) return retire(index);
  // Positions are absolute, so once the window slides, every cached key is wrong.
  if (row.cached == row.reserved) drop_cache(row);
}

void Generation::drop_cache(Row& row) {
  row.cache.reset();
  reserved_ -= row.reserved;
  row.reserved = row.cached = 0;
}

void Generation::retire(Index index) {
  drop_cache(rows_[index]);
  rows_[index].finished = true;
  --unfinished_;
}

bool Generation::done() {
  const std::lock_guard lock(model_.turn());
  return unfinished_ == 0;
}

void Generation::stop(Index row) {
  require(row >= 0 && row < std::ssize(rows_), "there is no such row");
  const std::lock_guard lock(model_.turn());
  if (unfinished_ > 0 && !rows_[row].finished) retire(row);
}

std::vector<std::vector<Token>> Generation::finish() {
  while (!done()) advance();
  std::vector<std::vector<Token>> results;
  results.reserve(rows_.size());
  for (const Row& row : rows_) {
    results.emplace_back(row.tokens.begin() + row.prompt_length, row.tokens.end());
  }
  return results;
}

}  // namespace gptkern
