#include "cpu/picker.h"

namespace gptkern::cpu {

void Picker::pick(Executor& executor, const Batch& batch, ConstRows x, const CpuHead& head,
                  const Adjustments& adjustments, const Sampling& sampling, Token* out) {
  const PackedMatrix& matrix = *head.matrix;
  const Index panels = matrix.panels(), stride = panels * kPanelColumns;
  const Logits logits{{logits_.reserve(x.count * stride), x.count, stride},
                      {peaks_.reserve(x.count * panels), x.count, panels},
                      sampling.choices};
  const auto adjust_and_store = [&](Index row, Index first_panel, Index count, float* values) {
    const Index first = first_panel * kPanelColumns;
    for (const Adjustment& one : adjustments.of_row(row, first, count * kPanelColumns)) {
      values[one.id - first] = one.apply(values[one.id - first]);
    }
    logits.store(executor.kernels, row, first_panel, count, values);
  };

  if (head.estimates_only) {
    shortlist_.estimate_all(executor, *head.quantised, x, adjustments, logits);
  } else {
    product_.set_left(executor, x, matrix, true);
    if (head.quantised && !adjustments.process &&
        shortlist_.rule_out(executor, *head.quantised, x, product_, adjustments,
                            logits_needed(sampling), logits)) {
      shortlisted_picks_ += x.count;
      const auto left = shortlist_.panels_left();
      const Index count = std::ssize(left);
      executor.run_reading(count * product_.panel_bytes(), count, kPanelColumns,
                           [&](Index task, float* values) {
                             for (Index row = 0; row < x.count; ++row) {
                               if (!shortlist_.wants(row, left[task])) continue;
                               product_.multiply_panel(row, left[task], values);
                               adjust_and_store(row, left[task], 1, values);
                             }
                           });
    } else {
      product_.for_each_slab(executor, [&](const Block& block, Rows values, float*) {
        for (Index r = 0; r < block.rows; ++r) {
          adjust_and_store(block.first_row + r, block.first_panel, block.panels, values[r]);
        }
      });
    }
  }

  for (Index row = 0; adjustments.process && row < x.count; ++row) {
    logits.process(executor.kernels, row, adjustments);
  }

  noises_.clear();
  for (const Segment& segment : batch.segments) {
    for (Index i = 0; i < segment.outputs; ++i) {
      noises_.emplace_back(segment.seed, segment.generated + i);
    }
  }
  executor.run(x.count, kChoiceScratch * sampling.choices, [&](Index row, float* scratch) {
    out[row] = choose_token(executor.kernels, logits, row, sampling, noises_[row], scratch);
  });
}

}  // namespace gptkern::cpu
