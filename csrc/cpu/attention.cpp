#include "cpu/attention.h"

namespace gptkern::cpu {
namespace {

// A task's scratch memory: what Kernels::attend needs, and then float32 pages of one head.
class TaskScratch {
 public:
  TaskScratch(Index positions, Index head_dim)
      : layout_(1, head_dim, false),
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
  return round_up(std::clamp<Index>(ceil_div(queries, pieces), 96, 1024), kStripQueries);
}

}  // namespace

BatchAttention::BatchAttention(const Shape& shape, const PageLayout& page_layout)
    : shape_(shape), page_layout_(page_layout) {}

void BatchAttention::run(Executor& executor, const CpuLayout& layout, Index layer, ConstRows qkv,
                         Rows out) {
  const Batch& batch = *layout.batch;
  const bool outputs_only = out.count < batch.rows();
  const Index heads = shape_.n_heads;
  Index out_row = 0, longest = 0;
  std::byte* const* pages = layout.pages.data();
  pieces_.clear();
  for (const Segment& segment : batch.segments) {
    const Index queries = outputs_only ? segment.outputs : segment.rows;
    const bool cached = !segment.pages.empty(), reads_cache = cached && segment.start > 0;
    const Index size = reads_cache
                           ? queries
                           : piece_queries(executor, heads * std::ssize(batch.segments), queries);
    for (Index done = 0; done < queries; done += size) {
      pieces_.push_back({&segment, pages, segment.rows - queries + done,
                         std::min(size, queries - done), out_row + done, cached && done == 0});
    }
    out_row += queries;
    pages += segment.pages.size();
    longest = std::max(longest, segment.start + segment.rows);
  }
  const Index floats = TaskScratch(longest, shape_.head_dim()).floats();
  executor.run(std::ssize(pieces_) * heads, floats, [&](Index task, float* scratch) {
    attend(executor.kernels, pieces_[task / heads], layer, task % heads, qkv, out, scratch);
  });
}

void BatchAttention::attend(const Kernels& kernels, const Piece& piece, Index layer, Index head,
                            ConstRows qkv, Rows out, float* scratch) const {
  const Segment& segment = *piece.segment;
  const Index column = head * shape_.head_dim(), start = segment.start;
  const auto append = [&](const Pages& pages, Index position, Index row, Index count) {
    const float* keys = qkv[row] + shape_.emb_dim + column;
    kernels.append(pages, position, count, keys, keys + shape_.emb_dim, qkv.stride,
                   page_layout_.bfloat16());
  };

  Pages pages{};
  if (piece.extends_cache) {
    pages = page_layout_.head(piece.pages, layer * shape_.n_heads + head);
    append(pages, start, segment.first_row, segment.rows);
  }
  // Many queries are quicker on float32 pages of their own, which hold the same values.
  if (segment.pages.empty() || start == 0) {
    const Index rows = piece.first + piece.count;
    pages = TaskScratch(start + rows, shape_.head_dim()).pages(scratch);
    append(pages, 0, segment.prefix_row, start);
    append(pages, start, segment.first_row, rows);
  }
  kernels.attend(pages,
                 {.data = qkv[segment.first_row + piece.first] + column,
                  .stride = qkv.stride,
                  .count = piece.count,
                  .keys = start + piece.first + 1,
                  .causal = true,
                  .mask = nullptr,
                  .mask_stride = 0,
                  .scale = shape_.attention_scales[layer],
                  .out = out[piece.out_row] + column,
                  .out_stride = out.stride},
                 scratch);
}

void attend(Executor& executor, const AttentionProblem& p, float* out) {
  if (p.heads == 0 || p.head_dim == 0) return;
  const Index size = piece_queries(executor, p.heads, p.queries),
              pieces = ceil_div(p.queries, size);
  const TaskScratch room(p.keys, p.head_dim);
  executor.run(p.heads * pieces, room.floats(), [&](Index task, float* scratch) {
    const Index head = task / pieces, first = task % pieces * size;
    const Index count = std::min(size, p.queries - first);
    const Index keys = p.causal ? p.keys - p.queries + first + 1 : p.keys;
    const Pages pages = room.pages(scratch);
    const Index key_offset = head * p.keys * p.head_dim;
    executor.kernels.append(pages, 0, p.causal ? keys + count - 1 : keys, p.k + key_offset,
                            p.v + key_offset, p.head_dim, false);

    const Index offset = (head * p.queries + first) * p.head_dim;
    const Index mask_stride = p.mask_rows == 1 ? 0 : p.keys;
    const bool* mask = p.mask ? p.mask + p.mask_index[head] * p.mask_rows * p.keys : nullptr;
    executor.kernels.attend(pages,
                            {.data = p.q + offset,
                             .stride = p.head_dim,
                             .count = count,
                             .keys = keys,
                             .causal = p.causal,
                             .mask = mask ? mask + first * mask_stride : nullptr,
                             .mask_stride = mask_stride,
                             .scale = p.scale,
                             .out = out + offset,
                             .out_stride = p.head_dim},
                            scratch);
  });
}

}  // namespace gptkern::cpu
