#include "cpu/attention.h"

#include <atomic>
#include <cmath>

namespace gptkern::cpu {
namespace {

// When threads share a head's pages, each task takes this many positions.
constexpr Index kGroupPositions = 2 * kPagePositions;
// Sharing them takes a second round, which costs about as much as attending to this many.
constexpr Index kSharingCost = 3 * kPagePositions;

// A task's scratch memory: what Kernels::attend needs, and then pages of one head.
class TaskScratch {
 public:
  TaskScratch(Index positions, const PageLayout& layout)
      : layout_(layout.of_one_head()),
        pages_(ceil_div(positions, kPagePositions)),
        strip_floats_(kStripQueries * (pages_ * kPagePositions + 2 * layout_.value_width() + 128)),
        table_floats_(round_up(2 * pages_, 16)) {}

  Index floats() const {
    return strip_floats_ + table_floats_ + pages_ * layout_.bytes() / Index{sizeof(float)};
  }

  Pages pages(float* scratch) const {
    auto** table = reinterpret_cast<std::byte**>(scratch + strip_floats_);
    auto* first = reinterpret_cast<std::byte*>(scratch + strip_floats_ + table_floats_);
    for (Index page = 0; page < pages_; ++page) table[page] = first + page * layout_.bytes();
    return layout_.head(table, 0);
  }

 private:
  PageLayout layout_;
  Index pages_, strip_floats_, table_floats_;
};

// Each piece of a head lays out the keys again, so queries are cut up only to give every thread
// work, or to keep a task short enough to interrupt.
Index piece_queries(const Executor& executor, Index heads, Index queries) {
  const Index pieces = ceil_div(3 * executor.threads(), heads);
  return round_up(std::clamp<Index>(ceil_div(queries, pieces), 48, 1024), kStripQueries);
}

// How many of the `queries` after `before` positions make up this share of their work. Later ones
// see more keys, so pieces of equal work grow shorter.
Index queries_in_share(double share, Index before, Index queries) {
  const double first = double(before), last = double(before + queries);
  const double end = std::sqrt(std::lerp(first * first, last * last, share));
  return std::min(queries, Index{std::lround((end - first) / kStripQueries)} * kStripQueries);
}

// `count` of one head's queries from `first`, without their `out`. Their keys for dropout go to
// `scratch`.
Queries queries_in(const AttentionProblem& p, const AttentionRows& rows, Index head, Index first,
                   Index count, float* scratch) {
  const Index row = rows.first_query + first, mask_stride = p.mask_rows == 1 ? 0 : rows.keys;
  const bool* mask = p.masks.empty() ? nullptr : &p.masks[rows.mask * p.mask_rows * rows.keys];
  auto* dropout_keys = reinterpret_cast<std::uint32_t*>(scratch);
  for (Index q = 0; p.dropout.rate > 0 && q < count; ++q) {
    dropout_keys[q] = std::uint32_t(mix(p.dropout.keys[row + q], head));
  }
  return {.data = rows_of(p.q)[row] + head * p.head_dim(),
          .stride = p.q.stride,
          .count = count,
          .keys = p.causal ? rows.keys - rows.queries + first + 1 : rows.keys,
          .causal = p.causal,
          .mask = mask ? mask + first * mask_stride : nullptr,
          .mask_stride = mask_stride,
          .scale = p.scale,
          .out = nullptr,
          .out_stride = 0,
          .dropout = dropout_rate(p.dropout),
          .dropout_keys = dropout_keys};
}

// For queries from `row` on, whose head's weights begin at `column`.
Queries with_pattern(Queries queries, const Pattern& pattern, Index row, Index column) {
  if (!pattern.weights) return queries;
  queries.pattern = rows_of(pattern.weights)[row] + column;
  queries.pattern_stride = pattern.weights.stride;
  queries.pattern_edited = pattern.edited;
  return queries;
}

Index most(const AttentionProblem& p, Index AttentionRows::* count) {
  return std::ranges::max(p.sequences, {}, count).*count;
}

bool reads_cache(const Segment& segment) { return !segment.pages.empty() && segment.start > 0; }
Index positions_of(const Segment& segment) { return segment.start + segment.rows; }

}  // namespace

// A task is a piece of one head's queries. It lays out the keys and values in pages of its own.
void attend(Executor& executor, const AttentionProblem& p, Rows out) {
  const Index all_heads = std::ssize(p.sequences) * p.heads;
  const Index longest = most(p, &AttentionRows::queries);
  const Index size = piece_queries(executor, all_heads, longest), pieces = ceil_div(longest, size);
  const TaskScratch room(most(p, &AttentionRows::keys), {1, p.head_dim(), false});
  executor.run(all_heads * pieces, room.floats() + size, [&](Index task, float* scratch) {
    const AttentionRows& rows = p.sequences[task / pieces / p.heads];
    const Index head = task / pieces % p.heads, column = head * p.head_dim();
    const Index first = task % pieces * size, count = std::min(size, rows.queries - first);
    if (count <= 0) return;
    Queries queries = with_pattern(queries_in(p, rows, head, first, count, scratch + room.floats()),
                                   p.pattern, rows.first_output + first, head * rows.keys);
    queries.out = out[rows.first_output + first] + column;
    queries.out_stride = out.stride;
    Pages pages = room.pages(scratch);
    const float* keys = rows_of(p.k)[rows.first_key] + column;
    const float* values = rows_of(p.v)[rows.first_key] + column;
    if (!pages.int16 && reads_in_place(count, p.head_dim())) {
      pages.plain_keys = keys;
      pages.plain_values = values;
      pages.plain_stride = p.k.stride;
    } else {
      executor.kernels.append(pages, 0, p.causal ? queries.keys + count - 1 : rows.keys, keys,
                              values, p.k.stride);
    }
    executor.kernels.attend(pages, queries, scratch);
  });
}

// A task is a whole head, since all its queries add to the gradients of its keys and values.
void attend_backward(Executor& executor, const AttentionProblem& p, ConstRows d_out, Rows d_q,
                     Rows d_k, Rows d_v) {
  const Index floats =
      executor.kernels.attend_backward_scratch(most(p, &AttentionRows::keys), p.head_dim());
  const auto go_back = [&](Index task, float* scratch) {
    const AttentionRows& rows = p.sequences[task / p.heads];
    const Index head = task % p.heads, column = head * p.head_dim();
    Queries queries = queries_in(p, rows, head, 0, rows.queries, scratch + floats);
    queries.out_stride = d_out.stride;
    executor.kernels.attend_backward(queries,
                                     {.k = rows_of(p.k)[rows.first_key] + column,
                                      .v = rows_of(p.v)[rows.first_key] + column,
                                      .keys = rows.keys,
                                      .head_dim = p.head_dim(),
                                      .d_out = d_out[rows.first_output] + column,
                                      .d_q = d_q[rows.first_query] + column,
                                      .d_k = d_k[rows.first_key] + column,
                                      .d_v = d_v[rows.first_key] + column},
                                     scratch);
  };
  executor.run(std::ssize(p.sequences) * p.heads, floats + most(p, &AttentionRows::queries),
               go_back);
}

PagedAttention::PagedAttention(const Shape& shape, const PageLayout& page_layout)
    : shape_(shape), page_layout_(page_layout) {}

void PagedAttention::run(Executor& executor, const CpuLayout& layout, Index layer, ConstRows qkv,
                         const Pattern& pattern, Rows out) {
  cut_queries(executor, layout, out.count < layout.batch->rows());
  const Call call{executor.kernels, layer, qkv, pattern, out};
  worth_sharing_pages(executor) ? run_by_pages(executor, call) : run_by_heads(executor, call);
}

void PagedAttention::cut_queries(const Executor& executor, const CpuLayout& layout,
                                 bool outputs_only) {
  const Batch& batch = *layout.batch;
  Index out_row = 0;
  std::byte* const* pages = layout.pages.data();
  pieces_.clear();
  appended_first_.clear();
  for (const Segment& segment : batch.segments) {
    const Index queries = outputs_only ? segment.outputs : segment.rows;
    const Index first = segment.rows - queries;
    // The rest of the batch counts as further heads of this length.
    const Index heads = shape_.n_heads * batch.rows() / segment.rows;
    const Index pieces = ceil_div(queries, piece_queries(executor, heads, queries));
    bool extends_cache = !segment.pages.empty();
    if (pieces > 1 && reads_cache(segment)) {
      appended_first_.push_back({&segment, pages, first, queries, out_row, true});
      extends_cache = false;
    }
    for (Index piece = 1, done = 0; piece <= pieces; ++piece) {
      const double share = double(piece) / double(pieces);
      const Index end =
          piece == pieces ? queries : queries_in_share(share, segment.start + first, queries);
      if (end == done) continue;
      pieces_.push_back(
          {&segment, pages, first + done, end - done, out_row + done, extends_cache && done == 0});
      done = end;
    }
    out_row += queries;
    pages += segment.pages.size();
  }
}

// By heads, a round lasts as long as its longest head, however many threads stand idle.
bool PagedAttention::worth_sharing_pages(const Executor& executor) const {
  Index positions = 0;
  for (const Piece& piece : pieces_) {
    if (!piece.extends_cache || !reads_cache(*piece.segment) || piece.count > kStripQueries)
      return false;
    positions += positions_of(*piece.segment);
  }
  return positions * shape_.n_heads / executor.threads() + kSharingCost < longest();
}

void PagedAttention::run_by_heads(Executor& executor, const Call& call) {
  const Index heads = shape_.n_heads;
  const auto extend_cache = [&](const Piece& piece, Index head) {
    const Segment& segment = *piece.segment;
    append(call, head, cache_of(call, piece, head), segment.start, segment.first_row, segment.rows);
  };
  if (!appended_first_.empty()) {
    executor.run(std::ssize(appended_first_) * heads, 0, [&](Index task, float*) {
      extend_cache(appended_first_[task / heads], task % heads);
    });
  }
  const auto attend_piece = [&](Index task, float* scratch) {
    const Piece& piece = pieces_[task / heads];
    const Segment& segment = *piece.segment;
    const Index head = task % heads, start = segment.start;
    Pages pages = cache_of(call, piece, head);
    if (piece.extends_cache) {
      extend_cache(piece, head);
    } else if (!reads_cache(segment)) {
      // There is no cache, or another task is still filling it.
      const Index rows = piece.first + piece.count;
      pages = TaskScratch(start + rows, page_layout_).pages(scratch);
      append(call, head, pages, 0, segment.prefix_row, start);
      append(call, head, pages, start, segment.first_row, rows);
    }
    call.kernels.attend(pages, queries_of(call, piece, head), scratch);
  };
  executor.run_reading(cached_bytes(), std::ssize(pieces_) * heads,
                       TaskScratch(longest(), page_layout_).floats(), attend_piece);
}

// One round scores the groups of pages, and another mixes their values. The steps that need all of
// a head fall to whichever thread ends its last group.
void PagedAttention::run_by_pages(Executor& executor, const Call& call) {
  const Index heads = shape_.n_heads, all_heads = std::ssize(pieces_) * heads;
  groups_.clear();
  for (Index head = 0; head < all_heads; ++head) {
    const Index positions = positions_of(*pieces_[head / heads].segment);
    for (Index begin = 0; begin < positions; begin += kGroupPositions) {
      groups_.push_back({head, begin, std::min(begin + kGroupPositions, positions)});
    }
  }
  const Index strip_floats = std::ranges::max(pieces_, {}, &Piece::count).count *
                             (kPagePositions + page_layout_.value_width()) *
                             (ceil_div(longest(), kPagePositions) + 1);
  float* const strips = strips_.reserve(all_heads * strip_floats);

  const auto run_round = [&](AttentionStep for_each_group, AttentionStep for_whole_head) {
    std::vector<std::atomic<Index>> positions_done(all_heads);
    executor.run_reading(cached_bytes() / 2, std::ssize(groups_), 0, [&](Index task, float*) {
      const auto [all_head, begin, end] = groups_[task];
      const Piece& piece = pieces_[all_head / heads];
      const Segment& segment = *piece.segment;
      const Index head = all_head % heads, first_new = std::max(begin, segment.start);
      const Pages pages = cache_of(call, piece, head);
      const Queries queries = queries_of(call, piece, head);
      float* const strip = strips + all_head * strip_floats;
      if (for_each_group == AttentionStep::score && first_new < end) {
        append(call, head, pages, first_new, segment.first_row + first_new - segment.start,
               end - first_new);
      }
      call.kernels.attend_step(pages, queries, for_each_group, begin, end, strip);
      if ((positions_done[all_head] += end - begin) < positions_of(segment)) return;
      call.kernels.attend_step(pages, queries, for_whole_head, 0, 0, strip);
    });
  };
  run_round(AttentionStep::score, AttentionStep::weigh);
  run_round(AttentionStep::mix, AttentionStep::total);
}

Index PagedAttention::longest() const {
  Index positions = 0;
  for (const Piece& piece : pieces_) positions = std::max(positions, positions_of(*piece.segment));
  return positions;
}

Index PagedAttention::cached_bytes() const {
  Index positions = 0;
  for (const Piece& piece : pieces_) {
    if (reads_cache(*piece.segment)) positions += piece.segment->start;
  }
  return positions * (page_layout_.bytes() / kPagePositions) / shape_.n_layers();
}

Pages PagedAttention::cache_of(const Call& call, const Piece& piece, Index head) const {
  return page_layout_.head(piece.pages, call.layer * shape_.n_heads + head);
}

Queries PagedAttention::queries_of(const Call& call, const Piece& piece, Index head) const {
  const Index column = head * shape_.head_dim();
  const Queries queries{.data = call.qkv[piece.segment->first_row + piece.first] + column,
                        .stride = call.qkv.stride,
                        .count = piece.count,
                        .keys = piece.segment->start + piece.first + 1,
                        .causal = true,
                        .mask = nullptr,
                        .mask_stride = 0,
                        .scale = shape_.attention_scales[call.layer],
                        .out = call.out[piece.out_row] + column,
                        .out_stride = call.out.stride};
  return with_pattern(queries, call.pattern, piece.out_row, head * positions_of(*piece.segment));
}

// The keys and values of `count` rows from `row`.
void PagedAttention::append(const Call& call, Index head, const Pages& pages, Index position,
                            Index row, Index count) const {
  const float* keys = call.qkv[row] + shape_.emb_dim + head * shape_.head_dim();
  call.kernels.append(pages, position, count, keys, keys + shape_.emb_dim, call.qkv.stride);
}

}  // namespace gptkern::cpu
