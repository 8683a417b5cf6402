// The one driver of products: has each side packed, and shares the blocks out among the threads.
//
// A model's weights are packed once, at load. Any other side is packed just before its use, into
// memory that the next product takes over. So training's packed forms stay in the cache, and it has
// no second copy of the model to keep up to date.
#pragma once

#include "cpu/block_plan.h"
#include "cpu/operand.h"
#include "cpu/packed_matrix.h"
#include "cpu/plain_product.h"

namespace gptkern::cpu {

// One side of a product. A `tail` goes on along the channels where `main` ends, so that with one on
// both sides, the product is left.main @ right.main + left.tail @ right.tail.
struct Side {
  Side(const Operand& first, const Operand& second = {}) : main(first), tail(second) {}
  Operand main, tail;
};

// A left side, which serves every product until it is set again. It keeps its memory between uses.
class Product {
 public:
  // For arrays on the right. `left` must not change while it serves. Integers take no tail.
  void set_left(const Side& left, DType dtype, Equalise equalise = Equalise::by_right);
  // out = left @ right + bias, or with `accumulate` out += that. `bias` may be null.
  void multiply(Executor& executor, const Side& right, Rows out, bool accumulate = false,
                const float* bias = nullptr);

  // For the rest, which have `matrix` on the right. It applies its norm, unless `x` is `normed`.
  void set_left(Executor& executor, ConstRows x, const PackedMatrix& matrix, bool normed = false);

  Index rows() const { return rows_; }
  const PackedMatrix& matrix() const { return *matrix_; }
  const RowScaling& scaling(Index row) const { return packed_left_.rows[row]; }
  Index panel_bytes() const { return panel_words(format_) * Index{sizeof(Word)}; }

  // The whole product. `output` is for all of it, as if that were one block.
  void multiply(Executor& executor, const Output& output) const;

  // One block with the matrix's bias, on this thread. `scratch` is as large as the block.
  void multiply_block(const Block& block, Rows out, bool accumulate, float* scratch) const;

  // One row of one panel, on this thread, to the 32 floats at `out`.
  void multiply_panel(Index row, Index panel, float* out) const;

  // Calls consume(block, values, scratch) for every slab of columns, so that the whole is never
  // stored.
  template <class Consume>
  void for_each_slab(Executor& executor, const Consume& consume) const {
    const BlockPlan plan =
        plan_blocks(size(matrix_->panels()), kernels_, executor.threads(), kSlabPanels);
    const Index floats = plan.rows * kSlabStride;
    executor.run_reading(matrix_->panels() * panel_bytes(), plan.tasks(), 2 * floats,
                         [&](Index task, float* scratch) {
                           const Block block = plan.block_at(task);
                           const Rows values{scratch, block.rows, kSlabStride};
                           multiply_block(block, values, false, scratch + floats);
                           consume(block, values, scratch + floats);
                         });
  }

  // 192 rows of a slab are 200 KB, which stay in the second-level cache.
  static constexpr Index kSlabPanels = 8;
  static constexpr Index kSlabColumns = kSlabPanels * kPanelColumns;

 private:
  static constexpr Index kSlabStride = kSlabColumns + 16;

  ProductSize size(Index panels) const { return {rows_, panels, format_.chunks}; }
  Index left_words(Index rows) const;
  template <class Use>
  void for_both_parts(const Side& side, Index lines, const Use& use) const;
  Index packing_floats() const;
  PackedRight equalise(Executor& executor, const Operand& right, Index panels);
  void pack_left(Executor& executor);
  PackedRight pack_right(Executor& executor, const Side& right, Index panels, PackedRight packed);
  void run(Executor& executor, const BlockPlan& plan, const PackedRight& packed_right,
           const Side& right, const Output& output) const;

  const Kernels& kernels_ = active_kernels();
  Side left_{Operand{}};
  Format format_{};
  Index rows_ = 0, main_chunks_ = 0;  // the other chunks are the tail's
  PackedLeft packed_left_{};          // its words are null until it is packed
  Equalise equalise_ = Equalise::by_right;
  const PackedMatrix* matrix_ = nullptr;
  Scratch<Word> left_memory_, right_memory_, column_sums_;
  Scratch<float> factors_, column_scales_, run_sums_;
  Scratch<RowScaling> scalings_;
};

}  // namespace gptkern::cpu
