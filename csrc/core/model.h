// GPT-2: the one forward pass that every use of it goes through.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/hooks.h"
#include "core/process.h"

namespace gptkern {

// What a pass leaves in its workspace, until the next one.
struct Outputs {
  const Layout& layout;
  HeadInput head_input;
};

// A hooked batch must not share beginnings.
Outputs forward(ForwardCalls& backend, const Weights& weights, const Batch& batch,
                Workspace& workspace, const PassHooks& hook = {});

// Weights, somewhere to run them, and perhaps hooks. Copies share all three, and take turns.
class Model {
 public:
  Model(std::unique_ptr<Backend> backend, const Shape& shape, const Fetch& fetch);

  Model with_hooks(Shared<Hooks> hooks) const;
  Model with_weights(Shared<Weights> weights) const;

  const Weights& weights() const { return *weights_; }
  const Shape& shape() const { return weights_->shape; }
  const Head& head() const { return *weights_->head; }
  Index n_outputs() const { return weights_->n_outputs; }
  const Hooks* hooks() const { return hooks_.get(); }
  void check_ids(std::span<const Token> ids) const { shape().check_ids(ids); }

  // Whoever uses the rest holds turn() meanwhile.
  TurnLock& turn() const { return device_->turn; }
  Backend& backend() const { return *device_->backend; }
  Workspace& workspace() const { return *device_->workspace; }
  Outputs run(const Batch& batch) const;
  void run_ahead(const Batch& batch, const Sampling& sampling, Index steps, Token* out) const;
  // The rows of all passes so far. Tests use it to see that no work is done twice.
  Index rows_run() const { return device_->rows_run; }

  bool operator==(const Model&) const = default;

 private:
  struct Device {
    TurnLock turn;
    std::unique_ptr<Backend> backend;  // outlives what it made
    std::unique_ptr<Workspace> workspace;
    Index rows_run = 0;
  };

  std::shared_ptr<Device> device_;
  Shared<Weights> weights_;
  Shared<Hooks> hooks_;
};

}  // namespace gptkern
