#include "cpu/block_plan.h"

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

BlockPlan::BlockPlan(Size whole, TileShape tile, int threads, Index panels) : whole_(whole) {
  if (whole.rows == 0 || whole.panels == 0) return;
  // Rows are cut finer than the cache asks only when there are too few panels for the threads.
  const Index for_threads =
      kLeastTasksPerThread * Index{threads} / ceil_div(whole.panels, std::max(panels, tile.panels));
  const Index cuts = std::max(ceil_div(whole.rows, kBlockRows), for_threads);
  const Index rows = std::max(round_up(ceil_div(whole.rows, cuts), tile.rows), 2 * tile.rows);
  const Index row_blocks = ceil_div(whole.rows, rows);
  rows_ = std::min(rows, whole.rows);
  panels_ = panels;
  if (panels == 0) {
    const Index panel_bytes = whole.chunks * kChunkWords * kPanelColumns * Index{sizeof(Word)};
    const Index even = whole.panels * row_blocks / (tasks_per_thread(whole.rows) * threads);
    const Index least = kLeastTaskBytes / std::max<Index>(rows_ * panel_bytes, 1);
    panels_ = std::max(std::clamp<Index>(even, 1, 4), least);
    if (rows_ > tile.rows)
      panels_ = widen_to_tiles(panels_, whole.panels, row_blocks, tile, threads);
    panels_ = std::min(panels_, whole.panels);
  }
  tasks_ = row_blocks * ceil_div(whole.panels, panels_);
}

}  // namespace gptkern::cpu
