#include "core/training/loss.h"

#include <numeric>
#include <vector>

namespace gptkern {

double cross_entropy_loss(TrainingPass& pass, const Matrix& outputs, const Head& head,
                          std::span<const Token> targets, float weight, const Matrix& d_outputs) {
  std::vector<int> rows;
  std::vector<Token> wanted;
  for (int row = 0; row < outputs.rows; ++row) {
    if (targets[row] == kNoTarget) continue;
    rows.push_back(row);
    wanted.push_back(targets[row]);
  }
  // The head is the largest product, so rows without a target stay out of it.
  const Index count = std::ssize(rows);
  const bool gaps = count < outputs.rows;
  const Matrix x = gaps ? pass.tape.at(Slot::spare, 0, count) : outputs;
  const Matrix d_x = gaps && d_outputs ? pass.tape.gradient(Slot::normed, count) : d_outputs;
  if (gaps) pass.device.gather(outputs, rows, x);

  const TrainableLinear& own = trainable(head);
  std::vector<float> losses(count);
  const std::vector<float> d_losses(count, weight);
  pass.device.cross_entropy({.x = x,
                             .weight = own.weight.values,
                             .bias = own.bias.values,
                             .dtype = pass.options.dtype,
                             .targets = wanted.data(),
                             .losses = losses.data(),
                             .d_losses = d_outputs ? d_losses.data() : nullptr,
                             .d_x = d_x,
                             .d_weight = pass.gradient_of(own.weight),
                             .d_bias = pass.gradient_of(own.bias)});
  if (gaps && d_outputs) pass.device.gather_backward(d_x, rows, d_outputs);
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

void head_logits(Device& device, const Matrix& outputs, const Head& head, float* out) {
  const TrainableLinear& own = trainable(head);
  Buffer buffer;
  const Matrix logits = device.mirror(host_matrix(out, outputs.rows, own.weight.values.rows),
                                      buffer, Padding::as_reserved);
  device.matmul({outputs, transposed(own.weight.values), DType::float32, {}, own.bias.values},
                logits);
  device.read(logits, out);
}

}  // namespace gptkern
