#include "cpu/training/linear.h"

namespace gptkern::cpu {
namespace {

Rows gradient_of(const Parameter& p) { return {p.gradient, p.rows, p.columns}; }

}  // namespace

void LinearGradients::forward(ConstRows x, const TrainableLinear& linear, Rows out, bool add) {
  product_.multiply(operand(x, linear.weight.rows), matrix_of(linear), dtype_, out, add,
                    linear.bias.values);
}

void LinearGradients::backward(ConstRows x, const TrainableLinear& linear, ConstRows d_out,
                               const Rows* d_x, bool accumulate) {
  const Parameter &weight = linear.weight, &a = linear.lora_a, &b = linear.lora_b;
  const Operand in = operand(x, weight.rows), d = operand(d_out, weight.columns);
  sums_.add_rows(d_out, weight.columns, {linear.bias.gradient, accumulate});
  if (weight.gradient)
    product_.multiply(transposed(in), d, dtype_, gradient_of(weight), accumulate);

  if (d_x) product_.multiply(d, transposed(matrix_of(linear)), dtype_, *d_x);

  // An adapter adds x A^T B^T. Going through its narrow middle spares the weight's whole gradient.
  const Rows narrow = reserve_rows(narrow_, x.count, a.rows);
  if (a.gradient) {
    if (!d_x) product_.set_left(d, dtype_);
    product_.set_right(scaled(b, linear.lora_scale), dtype_);
    product_.multiply(narrow);
    product_.multiply(transposed(operand(narrow, a.rows)), in, dtype_, gradient_of(a), accumulate);
  }
  if (b.gradient) {
    product_.multiply(in, transposed(scaled(a, linear.lora_scale)), dtype_, narrow);
    product_.multiply(transposed(d), operand(narrow, a.rows), dtype_, gradient_of(b), accumulate);
  }
}

// Merging an adapter costs as much as 16 more tokens, which is less than applying it to each.
Operand LinearGradients::matrix_of(const TrainableLinear& linear) {
  const Parameter& weight = linear.weight;
  if (!linear.lora_a.values) return operand(weight);
  const Rows merged = reserve_rows(merged_, weight.rows, weight.columns);
  workers_.for_rows(weight.rows, weight.columns, [&](Index row) {
    std::copy_n(weight.values + row * weight.columns, weight.columns, merged[row]);
  });
  product_.multiply(transposed(scaled(linear.lora_a, linear.lora_scale)),
                    transposed(operand(linear.lora_b)), DType::float32, merged, true);
  return operand(merged, weight.columns);
}

Operand LinearGradients::scaled(const Parameter& parameter, float factor) {
  Parameter copy = parameter;
  copy.values = scaled_.reserve(parameter.size());
  workers_.training().scale(parameter.values, parameter.size(), factor, copy.values);
  return operand(copy);
}

}  // namespace gptkern::cpu
