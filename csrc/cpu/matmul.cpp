#include "cpu/matmul.h"

namespace gptkern::cpu {
namespace {

// 192 rows x 768 words are 576 KB: with two pieces of the weights, a second-level cache's worth.
constexpr Index kBlockRows = 192;

// With many tasks each, threads finish close together. Those of a few rows are short anyway, and
// taking one interrupts the stream of weights.
constexpr Index tasks_per_thread(Index rows) { return rows > 48 ? 24 : 6; }
constexpr Index kLeastTasksPerThread = 4;
// A row times this many bytes of weights takes about as long as handing a task to another thread.
constexpr Index kLeastTaskBytes = 16384;

}  // namespace

void Product::prepare(Executor& executor, ConstRows x, const PackedMatrix& matrix, bool normed) {
  kernels_ = &executor.kernels;
  matrix_ = &matrix;
  rows_ = x.count;
  PackedView weights = matrix.weights();
  if (normed) weights.norm = {};
  inputs_ = {words_.reserve(round_up(rows_, kernels_->tile_rows) * kernels_->input_words(weights)),
             facts_.reserve(rows_)};
  executor.for_rows(rows_, matrix.depth(), matrix.depth(), [&](Index row, float* scratch) {
    kernels_->prepare(weights, x[row], row, inputs_, scratch);
  });
}

// `panels` is how many a block must have, or 0 to choose.
Product::Plan Product::plan_blocks(const Executor& executor, Index panels) const {
  if (rows_ == 0 || matrix_->panels() == 0) return {0, 1, 0};
  const Index tile = kernels_->tile_rows, all_panels = matrix_->panels();
  // Rows are cut finer than the cache asks only when there are too few panels for the threads.
  const Index for_threads =
      kLeastTasksPerThread * executor.threads() / ceil_div(all_panels, std::max<Index>(panels, 1));
  const Index cuts = std::max(ceil_div(rows_, kBlockRows), for_threads);
  const Index rows = std::max(round_up(ceil_div(rows_, cuts), tile), 2 * tile);
  const Index row_blocks = ceil_div(rows_, rows);
  if (panels == 0) {
    const Index even = all_panels * row_blocks / (tasks_per_thread(rows_) * executor.threads());
    const Index least = kLeastTaskBytes / std::max<Index>(std::min(rows, rows_) * panel_bytes(), 1);
    panels = std::min(std::max(std::clamp<Index>(even, 1, 4), least), all_panels);
  }
  return {std::min(rows, rows_), panels, row_blocks * ceil_div(all_panels, panels)};
}

// Consecutive tasks have the same rows and neighbouring panels.
Block Product::block_at(const Plan& plan, Index task) const {
  const Index across = ceil_div(matrix_->panels(), plan.panels);
  const Index row = task / across * plan.rows, panel = task % across * plan.panels;
  return {row, std::min(plan.rows, rows_ - row), panel,
          std::min(plan.panels, matrix_->panels() - panel)};
}

void Product::multiply(Executor& executor, const Output& output) const {
  const Plan plan = plan_blocks(executor, 0);
  executor.run_reading(weight_bytes(), plan.tasks, plan.rows * plan.panels * kPanelColumns,
                       [&](Index task, float* scratch) {
                         const Block block = block_at(plan, task);
                         const Index column = block.first_panel * kPanelColumns;
                         Output part = output;
                         part.data += block.first_row * output.stride + column;
                         part.columns -= column;
                         if (part.bias) part.bias += column;
                         kernels_->multiply(matrix_->weights(), inputs_, block, part,
                                            reinterpret_cast<Word*>(scratch));
                       });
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
