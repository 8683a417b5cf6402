// Cuts a product into tasks, by rows and columns and never along the sum.
#pragma once

#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace gptkern::cpu {

struct ProductSize {
  Index rows, panels, chunks;
};

struct BlockPlan {
  ProductSize whole;
  Index rows, panels;  // of a block, and at least 1

  Index tasks() const { return ceil_div(whole.rows, rows) * ceil_div(whole.panels, panels); }
  Index block_floats() const { return rows * panels * kPanelColumns; }

  // Consecutive tasks have the same rows and neighbouring panels.
  Block block_at(Index task) const {
    const Index across = ceil_div(whole.panels, panels);
    const Index row = task / across * rows, panel = task % across * panels;
    return {row, std::min(rows, whole.rows - row), panel, std::min(panels, whole.panels - panel)};
  }
};

// For sides that are both packed already. `panels` is how many a block must have, or 0 to choose.
BlockPlan plan_blocks(ProductSize whole, const Kernels& kernels, int threads, Index panels = 0);

// For tasks that each take all the rows, and pack their own panels.
BlockPlan plan_columns(ProductSize whole, const Kernels& kernels, int threads);

// Whole tiles, and whole squares.
constexpr Index kOwnRows = 48;

// For tasks that each take all the panels, and pack their own rows.
inline BlockPlan plan_rows(ProductSize whole) { return {whole, kOwnRows, whole.panels}; }

}  // namespace gptkern::cpu
