// Gradients that are sums over tokens. The order of each sum is fixed, whatever the threads.
#pragma once

#include <span>

#include "cpu/rows.h"

namespace gptkern::cpu {

class TokenSums {
 public:
  explicit TokenSums(Executor& executor) : executor_(executor) {}

  // These two are as Device's.
  void sum_rows(const Matrix& x, const Destination& out);
  void layer_norm_backward(const Matrix& d_out, const Matrix& x, const NormView& norm,
                           const Destination& d_x, const Destination& d_scale,
                           const Destination& d_shift);

  // Adds row i of x to row places[i] of the table.
  void add_to_table(const Matrix& x, std::span<const int> places, const Matrix& table) const;

 private:
  template <class AddRow>
  Rows sum_groups(Index rows, Index columns, const AddRow& add_row);
  void add_groups(ConstRows groups, const Destination& out) const;

  Executor& executor_;
  Scratch<float> groups_;
};

}  // namespace gptkern::cpu
