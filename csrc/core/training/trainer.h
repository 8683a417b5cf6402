// A training step: forward, loss and backward for each batch, and then the update.
#pragma once

#include <cstdint>

#include "core/process.h"
#include "core/training/frozen_cache.h"

namespace gptkern {

// Sequences of ids, which Python calls rows. In a Batch or a Matrix, a row is one token.
// There is a target for each id: a column of the head or kNoTarget.
struct Examples {
  std::vector<std::span<const Token>> inputs, targets;
};

struct TrainerOptions {
  DType dtype = DType::float32;  // of the products
  float lora_scale = 0;
  double dropout = 0;
  std::uint64_t seed = 0;
  Index frozen_cache_bytes = 0;
};

// For the way there and the way back: both, or neither.
struct TrainingHooks {
  const Hooks *forward = nullptr, *backward = nullptr;
};

// Each loss is the mean over all targets. Calls take turns.
class Trainer {
 public:
  // A batch has at most this many rows, unless one sequence alone has more. Each batch packs the
  // weights twice and adds to their gradients, which costs as much as some 30 tokens do. GPT-2's
  // tape for this many is 390 MB.
  static constexpr Index kBatchRows = 1024;

  // The parameters are in the device's memory.
  Trainer(std::unique_ptr<Device> device, const Shape& shape, const NamedParameters& parameters,
          const TrainerOptions& options);

  const Shape& shape() const { return weights_.shape; }
  Index n_outputs() const { return weights_.n_outputs; }

  // These two are without dropout. `out` has a row of n_outputs() for each id or, with `last_only`,
  // for each of `rows`.
  double loss(const Examples& examples);
  void logits(IdRows rows, bool last_only, float* out);
  // Writes the gradients that the next step would use, and returns the loss.
  double gradients(const Examples& examples, const TrainingHooks& hooks = {});
  // Returns the loss and the gradient's norm, and updates nothing unless both are finite.
  std::pair<double, double> step(const Examples& examples, const AdamW& optimizer);

  // The updates made so far. With the seed, they decide what dropout draws.
  Index steps() const { return steps_; }
  void set_steps(Index steps);

  Index reused_rows() const { return frozen_.reused_rows(); }

 private:
  Index count_targets(const Examples& examples) const;
  double forward_and_back(const Examples& examples, bool learning, const TrainingHooks& hooks);

  TurnLock turn_;
  std::unique_ptr<Device> device_;  // outlives its buffers
  Weights weights_;
  TrainerOptions options_;
  std::vector<Parameter> trained_;
  std::vector<Matrix> gradients_;  // of those
  Tape tape_;
  LinearProducts products_;
  FrozenCache frozen_;
  std::atomic<Index> steps_ = 0;
};

}  // namespace gptkern
