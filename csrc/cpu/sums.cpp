#include "cpu/sums.h"

namespace gptkern::cpu {
namespace {

// Rows are summed in groups of this many, and then the groups in order.
constexpr Index kGroupRows = 32;
constexpr Index kSummedColumns = 256;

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

void TokenSums::add_groups(ConstRows groups, const Destination& out) const {
  const Index columns = out.matrix.columns;  // 0 for none
  executor_.run(ceil_div(columns, kSummedColumns), 0, [&](Index task, float*) {
    const Index first = task * kSummedColumns, count = std::min(kSummedColumns, columns - first);
    float* const sums = rows_of(out.matrix).data + first;
    if (!out.accumulate) std::fill_n(sums, count, 0.f);
    for (Index group = 0; group < groups.count; ++group) {
      executor_.kernels.add(groups[group] + first, count, sums);
    }
  });
}

void TokenSums::sum_rows(const Matrix& x, const Destination& out) {
  const auto add_row = [&](Index row, float* sums) {
    executor_.kernels.add(rows_of(x)[row], x.columns, sums);
  };
  add_groups(sum_groups(x.rows, x.columns, add_row), out);
}

void TokenSums::layer_norm_backward(const Matrix& d_out, const Matrix& x, const NormView& norm,
                                    const Destination& d_x, const Destination& d_scale,
                                    const Destination& d_shift) {
  const Rows groups = sum_groups(x.rows, 2 * x.columns, [&](Index row, float* sums) {
    executor_.kernels.layer_norm_backward(rows_of(d_out)[row], rows_of(x)[row], x.columns, norm,
                                          rows_of(d_x.matrix)[row], d_x.accumulate, sums,
                                          sums + x.columns);
  });
  add_groups(groups, d_scale);
  add_groups({groups.data + x.columns, groups.count, groups.stride}, d_shift);
}

// Tokens repeat, so threads share out the table's rows and not the tokens.
void TokenSums::add_to_table(const Matrix& x, std::span<const int> places,
                             const Matrix& table) const {
  const Index tasks = executor_.threads();
  executor_.run(tasks, 0, [&](Index task, float*) {
    for (Index row = 0; row < x.rows; ++row) {
      if (places[row] % tasks != task) continue;
      executor_.kernels.add(rows_of(x)[row], x.columns, rows_of(table)[places[row]]);
    }
  });
}

}  // namespace gptkern::cpu
