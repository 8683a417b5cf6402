#include "cpu/attention.h"

namespace gptkern::cpu {
namespace {

// Where one head's pages lie: all its keys, then all its values, each read as one stream.
class PageLayout {
 public:
  PageLayout(Index positions, Index head_dim, bool bfloat16)
      : head_dim_(head_dim),
        value_width_(round_up(head_dim, 16)),
        positions_(round_up(positions, kPagePositions)),
        bfloat16_(bfloat16) {}

  Index bytes() const { return positions_ * (head_dim_ + value_width_) * element_bytes(); }

  Pages at(void* memory) const {
    void* values = static_cast<std::byte*>(memory) + positions_ * head_dim_ * element_bytes();
    return {memory, values, head_dim_, value_width_, bfloat16_};
  }

  // What Kernels::attend needs beside them.
  Index strip_floats() const { return kStripQueries * (positions_ + 2 * value_width_ + 128); }
  // For a task that lays out pages of its own, after those floats.
  Index task_floats() const { return strip_floats() + bytes() / Index{sizeof(float)}; }

 private:
  Index element_bytes() const { return bfloat16_ ? 2 : 4; }

  Index head_dim_, value_width_, positions_;
  bool bfloat16_;
};

struct PagedCache : Cache {
  PagedCache(const PageLayout& head_layout, Index heads)
      : layout(head_layout), memory(allocate(heads * layout.bytes())) {}

  Pages pages(Index head) const { return layout.at(memory.get() + head * layout.bytes()); }

  PageLayout layout;
  std::shared_ptr<std::byte> memory;
};

// Each piece of a head lays out the keys again, so queries are cut up only to give every thread
// work, or to keep a task short enough to interrupt.
Index piece_queries(const Team& team, Index heads, Index queries) {
  const Index pieces = ceil_div(3 * team.threads(), heads);
  return round_up(std::clamp<Index>(ceil_div(queries, pieces), 96, 1024), kStripQueries);
}

}  // namespace

BatchAttention::BatchAttention(const Shape& shape, DType dtype)
    : shape_(shape), bfloat16_(dtype != DType::float32) {}

Index BatchAttention::bytes_per_position() const {
  const PageLayout page(kPagePositions, shape_.head_dim(), bfloat16_);
  return shape_.n_layers() * shape_.n_heads * page.bytes() / kPagePositions;
}

std::unique_ptr<Cache> BatchAttention::make_cache(Index positions) const {
  return std::make_unique<PagedCache>(PageLayout(positions, shape_.head_dim(), bfloat16_),
                                      shape_.n_layers() * shape_.n_heads);
}

void BatchAttention::run(Team& team, const Batch& batch, bool outputs_only, Index layer,
                         ConstRows qkv, Rows out) {
  const Index heads = shape_.n_heads;
  Index out_row = 0, longest = 0;
  pieces_.clear();
  for (const Sequence& sequence : batch.sequences) {
    const Index queries = outputs_only ? sequence.outputs : sequence.rows;
    const bool reads_cache = sequence.cache && sequence.start > 0;
    const Index size =
        reads_cache ? queries : piece_queries(team, heads * std::ssize(batch.sequences), queries);
    for (Index done = 0; done < queries; done += size) {
      pieces_.push_back({&sequence, sequence.rows - queries + done, std::min(size, queries - done),
                         out_row + done, sequence.cache && done == 0});
    }
    out_row += queries;
    longest = std::max(longest, sequence.start + sequence.rows);
  }
  const Index floats = PageLayout(longest, shape_.head_dim(), false).task_floats();
  team.run(std::ssize(pieces_) * heads, floats, [&](Index task, float* scratch) {
    attend(team.kernels, pieces_[task / heads], layer, task % heads, qkv, out, scratch);
  });
}

void BatchAttention::attend(const Kernels& kernels, const Piece& piece, Index layer, Index head,
                            ConstRows qkv, Rows out, float* scratch) const {
  const Sequence& sequence = *piece.sequence;
  const Index column = head * shape_.head_dim(), start = sequence.start;
  const auto append = [&](const Pages& pages, Index position, Index row, Index count) {
    const float* keys = qkv[row] + shape_.emb_dim + column;
    kernels.append(pages, position, count, keys, keys + shape_.emb_dim, qkv.stride, bfloat16_);
  };

  Pages pages{};
  if (piece.extends_cache) {
    pages = static_cast<PagedCache*>(sequence.cache)->pages(layer * shape_.n_heads + head);
    append(pages, start, sequence.first_row, sequence.rows);
  }
  // Many queries are quicker on float32 pages of their own, which hold the same values.
  if (!sequence.cache || start == 0) {
    const Index rows = piece.first + piece.count;
    const PageLayout layout(start + rows, shape_.head_dim(), false);
    pages = layout.at(scratch + layout.strip_floats());
    append(pages, 0, sequence.prefix_row, start);
    append(pages, start, sequence.first_row, rows);
  }
  kernels.attend(pages,
                 {.data = qkv[sequence.first_row + piece.first] + column,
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

void attend(Team& team, const AttentionProblem& p, float* out) {
  if (p.heads == 0 || p.head_dim == 0) return;
  const Index size = piece_queries(team, p.heads, p.queries), pieces = ceil_div(p.queries, size);
  const PageLayout layout(p.keys, p.head_dim, false);
  team.run(p.heads * pieces, layout.task_floats(), [&](Index task, float* scratch) {
    const Index head = task / pieces, first = task % pieces * size;
    const Index count = std::min(size, p.queries - first);
    const Index keys = p.causal ? p.keys - p.queries + first + 1 : p.keys;
    const Pages pages = layout.at(scratch + layout.strip_floats());
    const Index key_offset = head * p.keys * p.head_dim;
    team.kernels.append(pages, 0, p.causal ? keys + count - 1 : keys, p.k + key_offset,
                        p.v + key_offset, p.head_dim, false);

    const Index offset = (head * p.queries + first) * p.head_dim;
    const Index mask_stride = p.mask_rows == 1 ? 0 : p.keys;
    const bool* mask = p.mask ? p.mask + p.mask_index[head] * p.mask_rows * p.keys : nullptr;
    team.kernels.attend(pages,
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
