#include "core/training/loss.h"

#include <algorithm>

#include "core/errors.h"

namespace gptkern {
namespace {

// The head's products where whole rows of logits are wanted. They take a slab of its rows at a
// time, so that neither it nor the logits' gradient is ever packed whole.
//
// The mean of those rows would use up a short type's bits. Cross-entropy can drop it, but another
// loss may depend on it, so its product is taken apart, in float32.
class WholeHead {
 public:
  WholeHead(Device& device, const Head& head, DType dtype)
      : device_(device), head_(trainable(head)), dtype_(dtype) {
    if (dtype == DType::float32) return;
    const Matrix& weight = head_.weight.values;
    mean_ = device.reserve(mean_memory_, 1, weight.columns, DType::float32);
    device.sum_rows(weight, mean_);
    device.scale(mean_, 1 / static_cast<float>(weight.rows));
    ones_ = device.reserve(ones_memory_, 1, kSlabRows, DType::float32);
    device.write(std::vector<float>(kSlabRows, 1).data(), ones_);
  }

  void forward(const Matrix& x, float* out) {
    const Matrix logits = mirrored(out, x.rows), shifts = column(x.rows);
    if (mean_) device_.matmul({x, transposed(mean_)}, shifts);
    for_each_slab([&](Index first, const Matrix& slab) {
      const Matrix part = logits.some_columns(first, slab.rows);
      const Matrix& bias = head_.bias.values;
      device_.matmul({x, transposed(slab), forward_type(dtype_), Equalise::by_right,
                      bias ? bias.some_columns(first, slab.rows) : Matrix{}},
                     part);
      if (mean_) device_.matmul({shifts, ones_.some_columns(0, slab.rows)}, added_to(part));
    });
    device_.read(logits, out);
  }

  void backward(const float* d_out, const Matrix& x, const Matrix& d_x, bool accumulate) {
    const Matrix d_logits = mirrored(d_out, x.rows), d_shifts = column(x.rows);
    device_.write(d_out, d_logits);
    for_each_slab([&](Index first, const Matrix& slab) {
      const Matrix part = d_logits.some_columns(first, slab.rows);
      device_.matmul({part, slab, dtype_, Equalise::by_both}, {d_x, first > 0});
      if (mean_) {
        device_.matmul({part, transposed(ones_.some_columns(0, slab.rows))}, {d_shifts, first > 0});
      }
      if (const Matrix& d_weight = head_.weight.gradient) {
        device_.matmul({transposed(part), x, dtype_, Equalise::by_both},
                       {d_weight.some_rows(first, slab.rows), accumulate});
      }
      if (const Matrix& d_bias = head_.bias.gradient) {
        device_.sum_rows(part, {d_bias.some_columns(first, slab.rows), accumulate});
      }
    });
    if (mean_) device_.matmul({d_shifts, mean_}, added_to(d_x));
  }

 private:
  static constexpr Index kSlabRows = 1536;

  Matrix mirrored(const float* logits, Index rows) {
    return device_.mirror(host_matrix(logits, rows, head_.weight.values.rows), logits_memory_,
                          Padding::as_reserved);
  }

  Matrix column(Index rows) { return device_.reserve(column_memory_, rows, 1, DType::float32); }

  // Calls use(first row, those rows less the mean, if there is one).
  template <class Use>
  void for_each_slab(const Use& use) {
    const Matrix& weight = head_.weight.values;
    for (Index first = 0; first < weight.rows; first += kSlabRows) {
      const Matrix rows = weight.some_rows(first, std::min(kSlabRows, weight.rows - first));
      use(first, mean_ ? centred(rows) : rows);
    }
  }

  Matrix centred(const Matrix& rows) {
    const Matrix out = device_.reserve(slab_memory_, rows.rows, rows.columns, DType::float32);
    device_.gather(mean_, std::vector<int>(rows.rows), out);
    device_.scale(out, -1);
    device_.copy(rows, added_to(out));
    return out;
  }

  Device& device_;
  const TrainableLinear& head_;
  const DType dtype_;
  Buffer mean_memory_, ones_memory_, slab_memory_, column_memory_, logits_memory_;
  Matrix mean_, ones_;  // none in float32
};

}  // namespace

std::vector<float> cross_entropy_loss(TrainingPass& pass, const Matrix& outputs, const Head& head,
                                      std::span<const Token> targets,
                                      std::span<const float> weights, const Matrix& d_outputs) {
  std::vector<int> rows;
  std::vector<Token> wanted;
  std::vector<float> d_losses;
  for (int row = 0; row < outputs.rows; ++row) {
    if (targets[row] == kNoTarget) continue;
    rows.push_back(row);
    wanted.push_back(targets[row]);
    if (d_outputs) d_losses.push_back(weights[row]);
  }
  // The head is the largest product, so rows without a target stay out of it.
  const Index count = std::ssize(rows);
  const bool gaps = count < outputs.rows;
  const Matrix x = gaps ? pass.tape.at(Slot::spare, 0, count) : outputs;
  const Matrix d_x = gaps && d_outputs ? pass.tape.gradient(Slot::normed, count) : d_outputs;
  if (gaps) pass.device.gather(outputs, rows, x);

  const TrainableLinear& own = trainable(head);
  std::vector<float> losses(count), all(outputs.rows);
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
  for (Index i = 0; i < count; ++i) all[rows[i]] = losses[i];
  return all;
}

double function_loss(TrainingPass& pass, const Matrix& outputs, const Head& head,
                     LossFunction& function, const Matrix& d_outputs) {
  WholeHead whole(pass.device, head, pass.options.dtype);
  whole.forward(outputs, function.room(outputs.rows, trainable(head).weight.values.rows));
  const auto [loss, d_logits] = function.evaluate();
  if (d_outputs) {
    require(d_logits != nullptr, "the loss has no gradient");
    whole.backward(d_logits, outputs, d_outputs, pass.options.accumulate);
  }
  return loss;
}

void head_logits(Device& device, const Matrix& outputs, const Head& head, float* out) {
  WholeHead(device, head, DType::float32).forward(outputs, out);
}

}  // namespace gptkern
