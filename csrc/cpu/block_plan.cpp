#include "cpu/block_plan.h"

namespace gptkern::cpu {
namespace {

// With many tasks each, threads finish close together. Those of a few rows are short anyway, and
// taking one interrupts the stream of weights.
constexpr Index tasks_per_thread(Index rows) { return rows > 48 ? 24 : 6; }
constexpr Index kLeastTasksPerThread = 4;
// A row times this many bytes of weights takes about as long as handing a task to another thread.
constexpr Index kLeastTaskBytes = 16384;

Index words_in_panel(ProductSize whole) {
  return std::max<Index>(whole.chunks, 1) * kChunkWords * kPanelColumns;
}

// Widens a block to whole tiles, unless that leaves the threads too few tasks.
BlockPlan widen_to_tiles(const BlockPlan& plan, const Kernels& kernels, int threads) {
  const BlockPlan wider{plan.whole, plan.rows, round_up(plan.panels, kernels.tile_panels)};
  return wider.tasks() >= 3 * Index{threads} ? wider : plan;
}

}  // namespace

BlockPlan plan_blocks(ProductSize whole, const Kernels& kernels, int threads, Index panels) {
  if (whole.rows == 0 || whole.panels == 0) return {whole, 1, 1};
  // Rows are cut finer than the cache asks only when there are too few panels for the threads.
  const Index tile_rows = kernels.tuning.tile_rows;
  const Index across = ceil_div(whole.panels, std::max(panels, kernels.tile_panels));
  const Index cuts = std::max(ceil_div(whole.rows, kernels.tuning.block_rows),
                              kLeastTasksPerThread * Index{threads} / across);
  const Index rows = std::max(round_up(ceil_div(whole.rows, cuts), tile_rows), 2 * tile_rows);
  BlockPlan plan{whole, std::min(rows, whole.rows), panels};
  if (panels > 0) return plan;

  const Index even =
      whole.panels * ceil_div(whole.rows, rows) / (tasks_per_thread(whole.rows) * threads);
  const Index least = kLeastTaskBytes / (plan.rows * words_in_panel(whole) * Index{sizeof(Word)});
  plan.panels = std::max(std::clamp<Index>(even, 1, 4), least);
  if (plan.rows > tile_rows) plan = widen_to_tiles(plan, kernels, threads);
  plan.panels = std::min(plan.panels, whole.panels);
  return plan;
}

BlockPlan plan_columns(ProductSize whole, const Kernels& kernels, int threads) {
  const Index fitting = kernels.tuning.cached_words / words_in_panel(whole);
  const Index panels = std::clamp<Index>(std::min(fitting, whole.panels / (3 * threads)), 1, 16);
  return widen_to_tiles({whole, whole.rows, panels}, kernels, threads);
}

}  // namespace gptkern::cpu
