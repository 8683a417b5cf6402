// Shares attention out among the threads, and keeps the keys and values that it reads.
#pragma once

#include <memory>
#include <vector>

#include "core/batch.h"
#include "core/ops.h"
#include "core/shape.h"
#include "cpu/team.h"

namespace gptkern::cpu {

class BatchAttention {
 public:
  // Below float32, keys and values are rounded to bfloat16, in a cache or not.
  BatchAttention(const Shape& shape, DType dtype);

  Index bytes_per_position() const;
  std::unique_ptr<Cache> make_cache(Index positions) const;

  // With `outputs_only`, `out` has just the batch's output rows.
  void run(Team& team, const Batch& batch, bool outputs_only, Index layer, ConstRows qkv, Rows out);

 private:
  // Some of one sequence's queries. Each head of it is a task.
  struct Piece {
    const Sequence* sequence;
    Index first, count;  // among the sequence's rows
    Index out_row;
    bool extends_cache;
  };

  void attend(const Kernels& kernels, const Piece& piece, Index layer, Index head, ConstRows qkv,
              Rows out, float* scratch) const;

  Shape shape_;
  bool bfloat16_;
  std::vector<Piece> pieces_;
};

void attend(Team& team, const AttentionProblem& problem, float* out);

}  // namespace gptkern::cpu
