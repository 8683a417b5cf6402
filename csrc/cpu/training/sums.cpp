#include "cpu/training/sums.h"

namespace gptkern::cpu {
namespace {

// Rows are summed in groups of this many, and then the groups in order.
constexpr Index kGroupRows = 32;
constexpr Index kTaskColumns = 256;

}  // namespace

// Calls add_row(row, sums) for each row, with its group's sums, which start as zeros.
template <class AddRow>
Rows TokenSums::sum_groups(Index rows, Index columns, const AddRow& add_row) {
  const Rows groups = reserve_rows(groups_, ceil_div(rows, kGroupRows), columns);
  executor_.run(groups.count, 0, [&](Index group, float*) {
    std::fill_n(groups[group], columns, 0.f);
    const Index end = std::min(rows, (group + 1) * kGroupRows);
    for (Index row = group * kGroupRows; row < end; ++row) add_row(row, groups[group]);
  });
  return groups;
}

void TokenSums::add_groups(ConstRows groups, Index columns, Gradient out) const {
  if (!out.data) return;
  executor_.run(ceil_div(columns, kTaskColumns), 0, [&](Index task, float*) {
    const Index first = task * kTaskColumns, count = std::min(kTaskColumns, columns - first);
    if (!out.accumulate) std::fill_n(out.data + first, count, 0.f);
    for (Index group = 0; group < groups.count; ++group) {
      executor_.kernels.add(groups[group] + first, count, out.data + first);
    }
  });
}

void TokenSums::add_rows(ConstRows x, Index columns, Gradient out) {
  if (!out.data) return;
  const auto add_row = [&](Index row, float* sums) {
    executor_.kernels.add(x[row], columns, sums);
  };
  add_groups(sum_groups(x.count, columns, add_row), columns, out);
}

void TokenSums::layer_norm_backward(ConstRows d_out, ConstRows x, Index columns,
                                    const NormView& norm, Rows d_x, bool accumulate,
                                    Gradient d_scale, Gradient d_shift) {
  const Rows groups = sum_groups(x.count, 2 * columns, [&](Index row, float* sums) {
    executor_.kernels.layer_norm_backward(d_out[row], x[row], columns, norm, d_x[row], accumulate,
                                          sums, sums + columns);
  });
  add_groups(groups, columns, d_scale);
  add_groups({groups.data + columns, groups.count, groups.stride}, columns, d_shift);
}

// Tokens repeat, so threads share out the table's rows and not the tokens.
void TokenSums::add_to_table(ConstRows x, Index columns, std::span<const Token> places,
                             float* table) const {
  const Index tasks = executor_.threads();
  executor_.run(tasks, 0, [&](Index task, float*) {
    for (Index row = 0; row < x.count; ++row) {
      if (places[row] % tasks != task) continue;
      executor_.kernels.add(x[row], columns, table + places[row] * columns);
    }
  });
}

}  // namespace gptkern::cpu
