// Gradients that are sums over tokens. The order of each sum is fixed, whatever the threads.
#pragma once

#include <span>

#include "core/parameters.h"
#include "cpu/workspace.h"

namespace gptkern::cpu {

// Where a parameter's gradient goes: nowhere if `data` is null.
struct Gradient {
  float* data = nullptr;
  bool accumulate = false;
};

class TokenSums {
 public:
  explicit TokenSums(Executor& executor) : executor_(executor) {}

  // The sum of x's rows, which is a bias's gradient.
  void add_rows(ConstRows x, Index columns, Gradient out);

  // With `accumulate`, adds to d_x.
  void layer_norm_backward(ConstRows d_out, ConstRows x, Index columns, const NormView& norm,
                           Rows d_x, bool accumulate, Gradient d_scale, Gradient d_shift);

  // Adds row i of x to row places[i] of the table.
  void add_to_table(ConstRows x, Index columns, std::span<const Token> places, float* table) const;

 private:
  template <class AddRow>
  Rows sum_groups(Index rows, Index columns, const AddRow& add_row);
  void add_groups(ConstRows groups, Index columns, Gradient out) const;

  Executor& executor_;
  Scratch<float> groups_;
};

}  // namespace gptkern::cpu
