// Shares attention out among the threads.
#pragma once

#include <vector>

#include "core/device.h"
#include "cpu/pages.h"
#include "cpu/rows.h"

namespace gptkern::cpu {

// Device's attention and its twin.
void attend(Executor& executor, const AttentionProblem& problem, Rows out);
void attend_backward(Executor& executor, const AttentionProblem& problem, ConstRows d_out, Rows d_q,
                     Rows d_k, Rows d_v);

struct CpuLayout : Layout {
  const Batch* batch = nullptr;
  std::vector<std::byte*> pages;  // of all segments, end to end
};

// Inference's, for one model. The kernel is the same, but the keys and values stay in pages.
class PagedAttention {
 public:
  PagedAttention(const Shape& shape, const PageLayout& page_layout);

  // `out` has a row for each of the batch's rows, or only for its outputs.
  void run(Executor& executor, const CpuLayout& layout, Index layer, ConstRows qkv,
           const Pattern& pattern, Rows out);

 private:
  // Some of one segment's queries. Each head of it is a task.
  struct Piece {
    const Segment* segment;
    std::byte* const* pages;
    Index first, count;  // among the segment's rows
    Index out_row;
    bool extends_cache;
  };

  // Some of the pages of one head of a piece.
  struct PageGroup {
    Index head;        // counted through all the pieces
    Index begin, end;  // positions
  };

  // What all tasks of one call have in common.
  struct Call {
    const Kernels& kernels;
    Index layer;
    ConstRows qkv;
    const Pattern& pattern;
    Rows out;
  };

  void cut_queries(const Executor& executor, const CpuLayout& layout, bool outputs_only);
  bool worth_sharing_pages(const Executor& executor) const;
  void run_by_heads(Executor& executor, const Call& call);
  void run_by_pages(Executor& executor, const Call& call);

  Index longest() const;
  Index cached_bytes() const;
  Pages cache_of(const Call& call, const Piece& piece, Index head) const;
  Queries queries_of(const Call& call, const Piece& piece, Index head) const;
  void append(const Call& call, Index head, const Pages& pages, Index position, Index row,
              Index count) const;

  Shape shape_;
  PageLayout page_layout_;
  std::vector<Piece> pieces_;
  std::vector<Piece> appended_first_;  // of segments whose pieces read what each other would write
  std::vector<PageGroup> groups_;
  Scratch<float> strips_;
};

}  // namespace gptkern::cpu
