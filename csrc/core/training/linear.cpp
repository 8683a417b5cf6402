// With out = x W + bias:   d_x = d_out W^T    d_W = x^T d_out    d_bias = the sum of d_out's rows
#include "core/training/linear.h"

namespace gptkern {
namespace {

// An adapter's products are too narrow to repay their rounding to integers.
DType narrow_type(DType dtype) { return is_integer(dtype) ? DType::float32 : dtype; }

}  // namespace

// An adapter adds x A^T B^T. Its narrow middle, x A^T, joins x as a few more channels, and B^T
// joins the matrix as a few more rows, so that one product gives the sum.
void LinearProducts::forward(const Matrix& x, const TrainableLinear& linear, DType dtype,
                             const Destination& out) {
  MatmulProblem product{x, linear.weight.values, dtype, Equalise::by_right, linear.bias.values};
  if (const Matrix& a = linear.lora_a.values) {
    product.left_tail = transposed(narrowed(a, x, linear.lora_scale, dtype, middle_));
    product.right_tail = transposed(linear.lora_b.values);
  }
  device_.matmul(product, out);
}

void LinearProducts::backward(const Matrix& d_out, const Matrix& x, const TrainableLinear& linear,
                              DType dtype, const Matrix& d_x, bool accumulate) {
  const Parameter &weight = linear.weight, &bias = linear.bias;
  const Parameter &a = linear.lora_a, &b = linear.lora_b;
  if (bias.gradient) device_.sum_rows(d_out, {bias.gradient, accumulate});
  if (weight.gradient)
    device_.matmul({transposed(x), d_out, dtype, Equalise::by_both}, {weight.gradient, accumulate});

  MatmulProblem back{d_out, transposed(weight.values), dtype, Equalise::by_both};
  if (a.values) {
    const Matrix d_middle =
        narrowed(transposed(b.values), d_out, linear.lora_scale, dtype, d_middle_);
    if (a.gradient) device_.matmul({d_middle, x, narrow_type(dtype)}, {a.gradient, accumulate});
    back.left_tail = transposed(d_middle);
    back.right_tail = a.values;
  }
  if (b.gradient) {
    const Matrix d_b = device_.reserve(d_b_, b.values.columns, b.values.rows, DType::float32);
    device_.matmul(
        {narrowed(a.values, x, linear.lora_scale, dtype, middle_), d_out, narrow_type(dtype)}, d_b);
    device_.copy(transposed(d_b), {b.gradient, accumulate});
  }
  if (d_x) device_.matmul(back, d_x);
}

// scale * adapter @ x^T, with a column for each token. The other way round, the adapter's few
// columns would be padded to a whole tile.
Matrix LinearProducts::narrowed(const MaybeTransposed& adapter, const Matrix& x, float scale,
                                DType dtype, Buffer& buffer) {
  const Matrix out = device_.reserve(buffer, adapter.rows(), x.rows, DType::float32);
  device_.matmul({adapter, transposed(x), narrow_type(dtype)}, out);
  device_.scale(out, scale);
  return out;
}

}  // namespace gptkern
