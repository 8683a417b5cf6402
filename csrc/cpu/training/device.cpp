// The CPU as a device that trains.
#include "cpu/device.h"

#include "cpu/training/pass.h"
#include "cpu/training/update.h"

namespace gptkern::cpu {
namespace {

// Each batch packs the weights twice and adds to their gradients, which costs as much as some 30
// tokens do. GPT-2's tape for this many is 390 MB.
constexpr Index kBatchRows = 1024;

class CpuTrainingDevice : public TrainingDevice {
 public:
  CpuTrainingDevice(const Shape& shape, DType dtype, int threads)
      : executor_(threads), memory_(shape, dtype, executor_) {
    executor_.flushes_subnormals = true;
  }

  Index batch_rows() const override { return kBatchRows; }

  std::unique_ptr<TrainingPass> begin(const Batch& batch, const PassOptions& options) override {
    return make_pass(memory_, batch, options);
  }

  double gradient_squares(std::span<const Parameter> parameters) override {
    return cpu::gradient_squares(memory_.executor, parameters);
  }

  void update(std::span<const Parameter> parameters, const AdamWStep& step) override {
    cpu::update(memory_.executor, parameters, step);
  }

 private:
  Executor executor_;
  PassMemory memory_;
};

}  // namespace

std::unique_ptr<TrainingDevice> make_training_device(const Shape& shape, DType dtype, int threads) {
  require(trains_in(dtype), "training needs float32 or bfloat16");
  return std::make_unique<CpuTrainingDevice>(shape, dtype, threads);
}

double training_bytes(const Shape& shape, Index n_outputs, Index trained_layers, int threads) {
  const auto rows = double(std::max(kBatchRows, shape.context_length));
  const auto width = double(shape.emb_dim + 48);
  const auto widest = double(std::max(3 * shape.emb_dim, shape.hidden_dim) + 48);
  const double tape =
      double(std::max<Index>(trained_layers, 1)) * double(CpuTape::layer_floats(shape)) +
      double(CpuTape::other_floats(shape));
  const double products = (2 * rows + width) * widest;  // both sides, packed
  const Index attention =
      active_kernels().attention_scratch(shape.context_length, shape.head_dim());
  const double floats = rows * (tape + 3 * width) + products + threads * double(attention + 458752);
  return floats * sizeof(float) + double(CrossEntropy::bytes(n_outputs, shape.emb_dim));
}

}  // namespace gptkern::cpu
