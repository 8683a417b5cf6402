// Multiplies rows by a packed matrix, on all threads.
#pragma once

#include "cpu/block_plan.h"
#include "cpu/packing.h"

namespace gptkern::cpu {

// Rows that are ready to be multiplied by one matrix. It keeps its memory from use to use.
class Product {
 public:
  // Applies the matrix's norm, unless `x` is `normed` already.
  void prepare(Executor& executor, ConstRows x, const PackedMatrix& matrix, bool normed = false);

  Index rows() const { return rows_; }
  const PackedMatrix& matrix() const { return *matrix_; }
  const RowFacts& facts(Index row) const { return inputs_.facts[row]; }
  Index panel_bytes() const {
    return matrix_->weights().chunks * kChunkWords * kPanelColumns * Index{sizeof(Word)};
  }

  // The whole product. `output` is for all of it, as if that were one block.
  void multiply(Executor& executor, const Output& output) const;

  // One row of one panel, on this thread, to the 32 floats at `out`.
  void multiply_panel(Index row, Index panel, float* out) const;

  // Calls consume(block, values, scratch) for every slab of columns, so that the whole is never
  // stored.
  template <class Consume>
  void for_each_slab(Executor& executor, const Consume& consume) const {
    const BlockPlan plan = plan_blocks(executor, kSlabPanels);
    const Index size = plan.block_rows() * kSlabStride;
    executor.run_reading(weight_bytes(), plan.tasks(), 2 * size, [&](Index task, float* scratch) {
      const Block block = plan.block_at(task);
      const Rows values{scratch, block.rows, kSlabStride};
      multiply_block(block, values, false, scratch + size);
      consume(block, values, scratch + size);
    });
  }

  // One block with the matrix's bias, on this thread. `scratch` is as large as the block.
  void multiply_block(const Block& block, Rows out, bool accumulate, float* scratch) const;

  // 192 rows of a slab are 200 KB, which stay in the second-level cache.
  static constexpr Index kSlabPanels = 8;
  static constexpr Index kSlabColumns = kSlabPanels * kPanelColumns;

 private:
  static constexpr Index kSlabStride = kSlabColumns + 16;

  Index weight_bytes() const { return matrix_->panels() * panel_bytes(); }
  BlockPlan plan_blocks(const Executor& executor, Index panels) const;

  const Kernels* kernels_ = nullptr;
  const PackedMatrix* matrix_ = nullptr;
  Index rows_ = 0;
  Inputs inputs_{};
  Scratch<Word> words_;
  Scratch<RowFacts> facts_;
};

}  // namespace gptkern::cpu
