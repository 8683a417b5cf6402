#include "cpu/picker.h"

#include "cpu/choice.h"

namespace gptkern::cpu {

void Picker::pick(Executor& executor, const Batch& batch, ConstRows x, const CpuHead& head,
                  const Adjustments& adjustments, const Sampling& sampling, Token* out) {
  const PackedMatrix& matrix = *head.matrix;
  const Index stride = matrix.panels() * kPanelColumns;
  const Rows logits{logits_.reserve(x.count * stride), x.count, stride};
  if (head.estimates_only) {
    search_.estimate_all(executor, *head.screen, x, adjustments, sampling.choices, logits);
  } else {
    product_.prepare(executor, x, matrix, true);
    if (head.screen && search_.find_largest(executor, *head.screen, x, product_, adjustments,
                                            sampling.choices, logits_needed(sampling), logits)) {
      screened_picks_ += x.count;
    } else {
      product_.multiply(executor, {logits.data, stride, matrix.columns(), matrix.bias()});
    }
    for (Index row = 0; row < x.count; ++row) {
      for (const Adjustment& one : adjustments.of_row(row))
        logits[row][one.id] = one.apply(logits[row][one.id]);
    }
  }

  races_.clear();
  for (const Segment& segment : batch.segments) {
    for (Index i = 0; i < segment.outputs; ++i) {
      races_.emplace_back(segment.seed, segment.generated + i);
    }
  }
  executor.run(x.count, kChoiceScratch * sampling.choices, [&](Index row, float* scratch) {
    out[row] = choose_token(executor.kernels, logits[row], sampling, races_[row], scratch);
  });
}

}  // namespace gptkern::cpu
