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

void Scorer::score(Executor& executor, const Product& logits, std::span<const int> rows,
                   const Token* targets, const bool* marked, TokenScore* out) {
  const Index count = std::ssize(rows), columns = logits.matrix().columns();
  const Index slabs = ceil_div(columns, Product::kSlabColumns);
  float* target_logits = target_logits_.reserve(count);
  SlabSummary* summaries = summaries_.reserve(count * slabs);
  if (marked) marked_.assign(marked, marked + columns);

  // The rank needs the target's logit first. It has the same bits here as it will in its slab.
  executor.run(count, kPanelColumns, [&](Index i, float* panel) {
    logits.multiply_panel(rows[i], targets[i] / kPanelColumns, panel);
    target_logits[i] = panel[targets[i] % kPanelColumns];
  });
  logits.for_each_slab(executor, [&](const Block& block, Rows values, float*) {
    const Index column = block.first_panel * kPanelColumns;
    const Index width = std::min(Product::kSlabColumns, columns - column);
    for (Index i = 0; i < count; ++i) {
      const Index r = rows[i] - block.first_row;
      if (r < 0 || r >= block.rows) continue;
      summaries[i * slabs + column / Product::kSlabColumns] = executor.kernels.summarise(
          values[r], width, target_logits[i], marked ? marked_.data() + column : nullptr);
    }
  });
  executor.for_rows(count, 16 * slabs, [&](Index i) {
    out[i] = combine({summaries + i * slabs, summaries + (i + 1) * slabs}, target_logits[i]);
  });
}

void Scorer::score(Executor& executor, Product& product, const CrossEntropyProblem& p) {
  constexpr Index kRows = 512, kSlabs = 8, kColumns = Product::kSlabColumns;
  const Operand weight = p.by_columns ? operand(p.weight) : transposed(operand(p.weight));
  const Index columns = p.outputs(), slabs = ceil_div(columns, kColumns);
  for (Index first = 0; first < p.x.rows; first += kRows) {
    const Index count = std::min(kRows, p.x.rows - first);
    // Few rows take more columns, so that a round has work enough.
    const Index width = std::min(columns, kSlabs * (kRows / count) * kColumns);
    const Rows logits = reserve_rows(logits_, count, width);
    float* target_logits = target_logits_.reserve(count);
    SlabSummary* summaries = summaries_.reserve(count * slabs);
    product.set_left(operand(p.x.some_rows(first, count)), DType::float32);
    for (Index start = 0; start < columns; start += width) {
      const Index taken = std::min(width, columns - start), across = ceil_div(taken, kColumns);
      product.multiply(executor, some_columns(weight, start, taken), logits);
      executor.for_rows(count * across, std::min(taken, kColumns) + 64, [&](Index i) {
        const Index row = i / across, at = i % across * kColumns;
        const Index length = std::min(kColumns, taken - at),
                    target = p.targets[first + row] - start;
        if (target >= at && target < at + length) target_logits[row] = logits[row][target];
        summaries[row * slabs + (start + at) / kColumns] =
            executor.kernels.summarise(logits[row] + at, length, 0, nullptr);
      });
    }
    executor.for_rows(count, 64 + 16 * slabs, [&](Index i) {
      const std::span row(summaries + i * slabs, slabs);
      p.losses[first + i] = -combine(row, target_logits[i]).logprob;
    });
  }
}

}  // namespace gptkern::cpu
