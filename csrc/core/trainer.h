// A training step: batches there and back, the gradient's norm, and the update.
#pragma once

#include <cstdint>

#include "core/logits.h"
#include "core/training_device.h"

namespace gptkern {

// Rows of ids, and for each id a column of the head or kNoTarget.
struct Examples {
  std::vector<std::span<const Token>> inputs, targets;
};

struct TrainerOptions {
  float lora_scale = 0;
  double dropout = 0;
  std::uint64_t seed = 0;
};

// Each loss is the mean over all targets. Calls take turns.
class Trainer {
 public:
  Trainer(std::unique_ptr<TrainingDevice> device, const Shape& shape,
          const NamedParameters& parameters, const TrainerOptions& options);

  // Without dropout.
  double loss(const Examples& examples);
  // Without dropout. `out` has a row of n_outputs() for each id or, with `last_only`, for each row.
  void logits(IdRows rows, bool last_only, float* out);
  Index n_outputs() const { return weights_.n_outputs; }
  // Writes the gradients that the next step would use, and returns the loss.
  double gradients(const Examples& examples);
  // Returns the loss and the gradient's norm, and updates nothing unless both are finite.
  std::pair<double, double> step(const Examples& examples, const AdamW& optimizer, double clip);

  // The updates made so far. With the seed, they decide what dropout draws.
  Index steps() const { return steps_; }
  void set_steps(Index steps);

 private:
  Index count_targets(const Examples& examples) const;
  double run(const Examples& examples, bool learning);

  TurnLock turn_;
  std::unique_ptr<TrainingDevice> device_;
  Weights weights_;
  TrainerOptions options_;
  std::vector<Parameter> trained_;
  std::atomic<Index> steps_ = 0;
};

}  // namespace gptkern
