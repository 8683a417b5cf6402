#include "cpu/training/linear.h"

namespace gptkern::cpu {
namespace {

Rows gradient_of(const Parameter& p) { return {p.gradient, p.rows, p.columns}; }

}  // namespace

// An adapter adds x A^T B^T. Its narrow middle, x A^T, joins x as a few more channels, and B^T
// joins the matrix as a few more rows, so that one product gives the sum.
void LinearGradients::forward(ConstRows x, const TrainableLinear& linear, Rows out, bool add) {
  Factor left = operand(x, linear.weight.rows), right = operand(linear.weight);
  if (linear.lora_a.values) {
    left.tail = transposed(narrowed(operand(linear.lora_a), left.main, linear.lora_scale, middle_));
    right.tail = transposed(operand(linear.lora_b));
  }
  product_.multiply(left, right, dtype_, out, add, linear.bias.values);
}

void LinearGradients::backward(ConstRows x, const TrainableLinear& linear, ConstRows d_out,
                               const Rows* d_x, bool accumulate) {
  const Parameter &weight = linear.weight, &a = linear.lora_a, &b = linear.lora_b;
  const Operand in = operand(x, weight.rows), d = operand(d_out, weight.columns);
  sums_.add_rows(d_out, weight.columns, {linear.bias.gradient, accumulate});
  if (weight.gradient) {
    product_.multiply(transposed(in), d, dtype_, gradient_of(weight), accumulate);
  }

  Factor left = d, right = transposed(operand(weight));
  if (a.values) {
    const Operand d_middle = narrowed(transposed(operand(b)), d, linear.lora_scale, d_middle_);
    if (a.gradient) product_.multiply(d_middle, in, dtype_, gradient_of(a), accumulate);
    left.tail = transposed(d_middle);
    right.tail = operand(a);
  }
  if (b.gradient) {
    const Rows d_b = reserve_rows(d_b_, b.columns, b.rows);
    product_.multiply(narrowed(operand(a), in, linear.lora_scale, middle_), d, dtype_, d_b);
    add_transposed(d_b, b, accumulate);
  }
  if (d_x) product_.multiply(left, right, dtype_, *d_x);
}

// scale * matrix @ x^T, with a column for each token. The other way round, the adapter's few
// columns would be padded to a panel of 32.
Operand LinearGradients::narrowed(const Operand& matrix, const Operand& x, float scale,
                                  Scratch<float>& memory) {
  const Rows out = reserve_rows(memory, matrix.transposed ? matrix.columns : matrix.rows, x.rows);
  product_.multiply(matrix, transposed(x), dtype_, out);
  executor_.for_rows(out.count, x.rows, [&](Index row) {
    executor_.kernels.scale(out[row], x.rows, scale, out[row]);
  });
  return operand(out, x.rows);
}

void LinearGradients::add_transposed(ConstRows x, const Parameter& to, bool accumulate) const {
  executor_.for_rows(to.rows, to.columns, [&](Index row) {
    float* const out = gradient_of(to)[row];
    for (Index i = 0; i < to.columns; ++i) out[i] = (accumulate ? out[i] : 0) + x[i][row];
  });
}

}  // namespace gptkern::cpu
