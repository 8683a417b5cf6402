#include "cpu/matmul.h"

namespace gptkern::cpu {

void Product::prepare(Executor& executor, ConstRows x, const PackedMatrix& matrix, bool normed) {
  kernels_ = &executor.kernels;
  matrix_ = &matrix;
  rows_ = x.count;
  PackedView weights = matrix.weights();
  if (normed) weights.norm = {};
  inputs_ = {words_.reserve(round_up(rows_, kernels_->tile.rows) * kernels_->input_words(weights)),
             facts_.reserve(rows_)};
  executor.for_rows(rows_, matrix.depth(), matrix.depth(), [&](Index row, float* scratch) {
    kernels_->prepare(weights, x[row], row, inputs_, scratch);
  });
}

BlockPlan Product::plan_blocks(const Executor& executor, Index panels) const {
  const BlockPlan::Size whole{rows_, matrix_->panels(), matrix_->weights().chunks};
  return {whole, kernels_->tile, executor.threads(), panels};
}

void Product::multiply(Executor& executor, const Output& output) const {
  const BlockPlan plan = plan_blocks(executor, 0);
  const auto multiply_task = [&](Index task, float* scratch) {
    const Block block = plan.block_at(task);
    kernels_->multiply(matrix_->weights(), inputs_, block,
                       part_of(output, block.first_row, block.first_panel),
                       reinterpret_cast<Word*>(scratch));
  };
  executor.run_reading(weight_bytes(), plan.tasks(), plan.block_floats(), multiply_task);
}

void Product::multiply_block(const Block& block, Rows out, bool accumulate, float* scratch) const {
  const Index column = block.first_panel * kPanelColumns;
  const float* bias = matrix_->bias();
  const Output output{.data = out.data,
                      .stride = out.stride,
                      .columns = matrix_->columns() - column,
                      .bias = bias ? bias + column : nullptr,
                      .accumulate = accumulate};
  kernels_->multiply(matrix_->weights(), inputs_, block, output, reinterpret_cast<Word*>(scratch));
}

void Product::multiply_panel(Index row, Index panel, float* out) const {
  float scratch[kPanelColumns];
  multiply_block({row, 1, panel, 1}, {out, 1, kPanelColumns}, false, scratch);
}

}  // namespace gptkern::cpu
