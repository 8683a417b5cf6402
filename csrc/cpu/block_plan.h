// Cuts a product into tasks, by rows and columns and never along the sum.
#pragma once

#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace gptkern::cpu {

class BlockPlan {
 public:
  struct Size {
    Index rows, panels, chunks;
  };

  // `panels` is how many a block must have, or 0 to choose.
  BlockPlan(Size whole, TileShape tile, int threads, Index panels = 0);

  Index tasks() const { return tasks_; }
  Index block_rows() const { return rows_; }
  Index block_floats() const { return rows_ * panels_ * kPanelColumns; }

  // Consecutive tasks have the same rows and neighbouring panels.
  Block block_at(Index task) const {
    const Index across = ceil_div(whole_.panels, panels_);
    const Index row = task / across * rows_, panel = task % across * panels_;
    return {row, std::min(rows_, whole_.rows - row), panel,
            std::min(panels_, whole_.panels - panel)};
  }

 private:
  Size whole_;
  Index rows_ = 0, panels_ = 1;  // of a block
  Index tasks_ = 0;
};

// Widens a block of `panels` to whole tiles, unless that leaves the threads too few tasks.
inline Index widen_to_tiles(Index panels, Index all_panels, Index row_blocks, TileShape tile,
                            int threads) {
  const Index wider = round_up(panels, tile.panels);
  return row_blocks * ceil_div(all_panels, wider) >= 3 * Index{threads} ? wider : panels;
}

// A whole product's output, for the block that begins at this row and panel.
inline Output part_of(Output output, Index row, Index panel) {
  const Index column = panel * kPanelColumns;
  output.data += row * output.stride + column;
  output.columns -= column;
  if (output.bias) output.bias += column;
  return output;
}

}  // namespace gptkern::cpu
