#include "cpu/head.h"

#include <cmath>
#include <span>

namespace gptkern::cpu {
namespace {

// The slabs are fixed and are added in order, so the threads cannot change the result.
TokenScore combine(std::span<const SlabSummary> slabs, float target) {
  float peak = -INFINITY, marked_peak = -INFINITY;
  for (const SlabSummary& slab : slabs) {
    peak = std::max(peak, slab.peak);
    marked_peak = std::max(marked_peak, slab.marked_peak);
  }
  double sum = 0, weighted = 0, marked = 0, above = 0;
  for (const SlabSummary& slab : slabs) {
    if (slab.sum == 0) continue;
    const double gap = double{slab.peak} - peak, factor = std::exp(gap);
    sum += factor * slab.sum;
    weighted += factor * (slab.weighted + gap * slab.sum);
    if (slab.marked_sum > 0)
      marked += std::exp(double{slab.marked_peak} - marked_peak) * slab.marked_sum;
    above += slab.above;
  }
  const double log_sum = std::log(sum);
  return {.logprob = static_cast<float>(double{target} - peak - log_sum),
          .rank = static_cast<std::int32_t>(above + 1),
          .entropy = static_cast<float>(log_sum - weighted / sum),
          .marked_logprob = static_cast<float>(std::log(marked) + marked_peak - peak - log_sum)};
}

}  // namespace

void Scorer::score(Team& team, const Product& logits, const Token* targets, const bool* marked,
                   TokenScore* out) {
  const Index rows = logits.rows(), columns = logits.matrix().columns();
  const Index slabs = ceil_div(columns, Product::kSlabColumns);
  float* target_logits = target_logits_.reserve(rows);
  SlabSummary* summaries = summaries_.reserve(rows * slabs);
  if (marked) marked_.assign(marked, marked + columns);

  // The rank needs the target's logit first. It has the same bits here as it will in its slab.
  team.run(rows, kPanelColumns, [&](Index row, float* panel) {
    logits.store_panel(row, targets[row] / kPanelColumns, panel);
    target_logits[row] = panel[targets[row] % kPanelColumns];
  });
  logits.for_each_slab(team, [&](const Block& block, Rows values, float*) {
    const Index column = block.first_panel * kPanelColumns;
    const Index count = std::min(Product::kSlabColumns, columns - column);
    for (Index r = 0; r < block.rows; ++r) {
      const Index row = block.first_row + r;
      summaries[row * slabs + column / Product::kSlabColumns] = team.kernels.summarise(
          values[r], count, target_logits[row], marked ? marked_.data() + column : nullptr);
    }
  });
  team.for_rows(rows, 16 * slabs, 0, [&](Index row, float*) {
    out[row] =
        combine({summaries + row * slabs, summaries + (row + 1) * slabs}, target_logits[row]);
  });
}

}  // namespace gptkern::cpu
