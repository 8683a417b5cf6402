// Shares attention out among the threads.
#pragma once

#include <vector>

#include "core/ops.h"
#include "core/shape.h"
#include "cpu/pages.h"
#include "cpu/workspace.h"

namespace gptkern::cpu {

class BatchAttention {
 public:
  BatchAttention(const Shape& shape, const PageLayout& page_layout);

  // `out` has a row for each of the batch's rows, or only for its outputs.
  void run(Executor& executor, const CpuLayout& layout, Index layer, ConstRows qkv, Rows out);

 private:
  // Some of one segment's queries. Each head of it is a task.
  struct Piece {
    const Segment* segment;
    std::byte* const* pages;
    Index first, count;  // among the segment's rows
    Index out_row;
    bool extends_cache;
  };

  void attend(const Kernels& kernels, const Piece& piece, Index layer, Index head, ConstRows qkv,
              Rows out, float* scratch) const;

  Shape shape_;
  PageLayout page_layout_;
  std::vector<Piece> pieces_;
};

void attend(Executor& executor, const AttentionProblem& problem, float* out);

}  // namespace gptkern::cpu
