// A model for inference: packed weights, and a device that runs the forward pass on them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/forward.h"
#include "core/training/tape.h"
#include "core/turn_lock.h"

namespace gptkern {

// Weights, somewhere to run them, and perhaps hooks. Copies share all three, and take turns.
class Model {
 public:
  Model(std::unique_ptr<Device> device, const Shape& shape, DType dtype, const Fetch& fetch);

  Model with_hooks(Shared<Hooks> hooks) const;
  Model with_weights(Shared<Weights> weights) const;
  // Loads the matrices that `fetch` has, each with its bias and norm, and shares the others.
  Model with_replaced(const Fetch& fetch) const;

  const Weights& weights() const { return *weights_; }
  const Shape& shape() const { return weights_->shape; }
  const Head& head() const { return *weights_->head; }
  Index n_outputs() const { return weights_->n_outputs; }
  const Hooks* hooks() const { return hooks_.get(); }
  Capacity capacity() const { return device().capacity(cache()); }
  void check_ids(std::span<const Token> ids) const { shape().check_ids(ids); }

  // Whoever uses the rest holds turn() meanwhile.
  TurnLock& turn() const { return state_->turn; }
  Device& device() const { return *state_->device; }
  KvCache& cache() const { return *state_->cache; }
  std::optional<Tape>& tape() const { return state_->tape; }  // see gradients.h
  Outputs run(const Batch& batch) const;
  void run_ahead(const Batch& batch, const Sampling& sampling, Index steps, Token* out) const;
  // Only the end of a pass, on one sequence's residual stream in host memory.
  HeadInput run_final_norm(const float* residual, Index rows, Index text) const;
  // The rows of all passes so far. Tests use it to see that no work is done twice.
  Index rows_run() const { return state_->rows_run; }

  bool operator==(const Model&) const = default;

 private:
  class InferencePass;

  struct State {
    State(std::unique_ptr<Device> own, const Shape& shape, DType chosen)
        : dtype(chosen),
          device(std::move(own)),
          cache(device->make_cache(shape, dtype)),
          workspace(*device, shape, dtype) {}

    TurnLock turn;
    DType dtype;
    std::unique_ptr<Device> device;  // outlives its buffers
    std::unique_ptr<KvCache> cache;
    Workspace workspace;
    std::optional<Tape> tape;
    Buffer layout;
    Index rows_run = 0;
  };

  std::shared_ptr<State> state_;
  Shared<Weights> weights_;
  Shared<Hooks> hooks_;
};

}  // namespace gptkern
