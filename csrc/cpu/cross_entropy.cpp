#include "cpu/cross_entropy.h"

#include <cmath>

namespace gptkern::cpu {
namespace {

// Each block reads the weights twice and adds to their gradient, so blocks should be large. These
// hold 206 MB of GPT-2's logits.
constexpr Index kLogitRows = 1024;
constexpr Index kSlabColumns = 1536;

Index slab_stride(Index outputs) { return row_stride(std::min(outputs, kSlabColumns)); }

}  // namespace

Index CrossEntropy::bytes(Index outputs, Index channels) {
  const Index stride = slab_stride(outputs), width = round_up(channels, 32);
  const Index logits = kLogitRows * ceil_div(outputs, kSlabColumns) * stride;
  const Index packed = (kLogitRows + width) * std::max(stride, width);
  return (logits + packed + outputs * width / 32) * Index{sizeof(float)};
}

void CrossEntropy::run(CrossEntropyProblem problem) {
  centre_ = problem.dtype == DType::float32 ? nullptr : centre_of(problem.weight);
  slabs_ = ceil_div(problem.outputs(), kSlabColumns);
  const Index rows = problem.x.rows;
  const Index size = ceil_div(rows, std::max<Index>(ceil_div(rows, kLogitRows), 1));
  logits_.reserve(slabs_ * size * slab_stride(problem.outputs()));
  target_logits_.reserve(size);
  exponentials_.reserve(size * slabs_);
  for (Index first = 0; first < rows; first += size) {
    CrossEntropyProblem block = problem;
    block.x = problem.x.some_rows(first, std::min(size, rows - first));
    block.targets += first;
    block.losses += first;
    if (block.d_losses) block.d_losses += first;
    forward(block);
    if (!block.d_losses) continue;
    block.d_x = problem.d_x.some_rows(first, block.x.rows);
    backward(block);
    problem.d_weight.accumulate = problem.d_bias.accumulate = true;
  }
}

// The mean of the weight's rows adds the same to all of a token's logits, about -100 in GPT-2, and
// would use up a short type's few bits. No loss or gradient depends on it, so it is left out.
const float* CrossEntropy::centre_of(const Matrix& weight) {
  float* mean = mean_row_.reserve(weight.columns);
  sums_.sum_rows(weight, host_matrix(mean, 1, weight.columns));
  executor_.kernels.scale(mean, weight.columns, 1 / static_cast<float>(weight.rows), mean);
  return mean;
}

CrossEntropy::Slab CrossEntropy::slab_at(const CrossEntropyProblem& block, Index index) const {
  const Index first = index * kSlabColumns, stride = slab_stride(block.outputs());
  const Index columns = std::min(kSlabColumns, block.outputs() - first), rows = block.x.rows;
  Operand weight = operand(block.weight);
  weight = some_rows(block.by_columns ? transposed(weight) : weight, first, columns);
  weight.centre = centre_;
  return {first, columns, {logits_.data() + index * rows * stride, rows, columns, stride}, weight};
}

// Leaves exp(logit - the peak of its row in its slab).
void CrossEntropy::forward(const CrossEntropyProblem& block) {
  const Kernels& kernels = executor_.kernels;
  product_.set_left(operand(block.x), forward_type(block.dtype));
  for (Index index = 0; index < slabs_; ++index) {
    const Slab slab = slab_at(block, index);
    product_.multiply(executor_, transposed(slab.weight), rows_of(slab.values), false,
                      block.bias ? rows_of(block.bias).data + slab.first : nullptr);
    executor_.for_rows(block.x.rows, slab.columns, [&](Index row) {
      float* logits = rows_of(slab.values)[row];
      const Index target = block.targets[row] - slab.first;
      if (target >= 0 && target < slab.columns) target_logits_.data()[row] = logits[target];
      const float peak = kernels.maximum(logits, slab.columns);
      exponentials_.data()[row * slabs_ + index] = {
          peak, kernels.weigh(logits, slab.columns, peak, 1, logits), 0};
    });
  }
  executor_.for_rows(block.x.rows, 256 * slabs_, [&](Index row) {
    const std::span slabs(exponentials_.data() + row * slabs_, slabs_);
    double peak = -HUGE_VAL, sum = 0;
    for (const Exponentials& slab : slabs) peak = std::max<double>(peak, slab.peak);
    for (const Exponentials& slab : slabs) sum += slab.sum * std::exp(slab.peak - peak);
    block.losses[row] = static_cast<float>(peak - target_logits_.data()[row] + std::log(sum));
    if (!block.d_losses) return;
    for (Exponentials& slab : slabs) {
      slab.factor = static_cast<float>(std::exp(slab.peak - peak) / sum * block.d_losses[row]);
    }
  });
}

void CrossEntropy::backward(const CrossEntropyProblem& block) {
  for (Index index = 0; index < slabs_; ++index) {
    const Slab slab = slab_at(block, index);
    executor_.for_rows(block.x.rows, slab.columns, [&](Index row) {
      float* values = rows_of(slab.values)[row];
      const float factor = exponentials_.data()[row * slabs_ + index].factor;
      executor_.kernels.scale(values, slab.columns, factor, values);
      const Index target = block.targets[row] - slab.first;
      if (target >= 0 && target < slab.columns) values[target] -= block.d_losses[row];
    });
    const Operand d_logits = operand(slab.values);
    product_.set_left(d_logits, block.dtype, Equalise::by_both);
    product_.multiply(executor_, slab.weight, rows_of(block.d_x), index > 0);
    if (const auto [d_weight, accumulate] = block.d_weight; block.by_columns) {
      product_.set_left(transposed(operand(block.x)), block.dtype);
      product_.multiply(executor_, d_logits,
                        rows_of(d_weight.some_columns(slab.first, slab.columns)), accumulate);
    } else if (d_weight) {
      product_.set_left(transposed(d_logits), block.dtype, Equalise::by_both);
      product_.multiply(executor_, operand(block.x),
                        rows_of(d_weight.some_rows(slab.first, slab.columns)), accumulate);
    }
    if (const auto [d_bias, accumulate] = block.d_bias; d_bias) {
      sums_.sum_rows(slab.values, {d_bias.some_columns(slab.first, slab.columns), accumulate});
    }
  }
}

}  // namespace gptkern::cpu
