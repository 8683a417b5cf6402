#include "core/training/trainer.h"

#include <algorithm>
#include <mutex>

#include "core/errors.h"
#include "core/training/backward.h"
#include "core/training/loss.h"

namespace gptkern {
namespace {

bool is_target(Token target) { return target != kNoTarget; }

// Calls use(batch, targets) with a target for each of the batch's outputs. A sequence's outputs run
// from its first target to its last. What follows that cannot change the loss, and is left out.
template <class Use>
void for_each_batch_of(const Examples& examples, std::uint64_t seed, const Use& use) {
  Batch batch;
  std::vector<Token> targets;
  for (Index row = 0; row < std::ssize(examples.inputs); ++row) {
    const std::span<const Token> all = examples.targets[row];
    const auto first = std::find_if(all.begin(), all.end(), is_target);
    if (first == all.end()) continue;
    const auto end = std::find_if(all.rbegin(), all.rend(), is_target).base();
    if (!batch.has_room(end - all.begin(), Trainer::kBatchRows)) {
      use(batch, targets);
      batch.clear();
      targets.clear();
    }
    batch.add(examples.inputs[row].first(end - all.begin()),
              {.outputs = end - first, .seed = mix(seed, row)});
    targets.insert(targets.end(), first, end);
  }
  use(batch, targets);
}

}  // namespace

Trainer::Trainer(std::unique_ptr<Device> device, const Shape& shape,
                 const NamedParameters& parameters, const TrainerOptions& options)
    : device_(std::move(device)),
      weights_(arrange(shape, parameters, options.lora_scale)),
      options_(options),
      tape_(*device_, shape),
      products_(*device_),
      frozen_(weights_, options.frozen_cache_bytes) {
  require(shape.activation != Activation::none, "training needs an activation");
  require(options.dropout >= 0 && options.dropout < 1, "dropout is not in [0, 1)");
  device_->flush_subnormals(true);
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.gradient) continue;
    trained_.push_back(parameter);
    gradients_.push_back(parameter.gradient);
  }
}

double Trainer::loss(const Examples& examples) {
  const std::lock_guard lock(turn_);
  return forward_and_back(examples, false, {});
}

void Trainer::logits(IdRows rows, bool last_only, float* out) {
  shape().check_rows(rows);
  const std::lock_guard lock(turn_);
  tape_.keep_from(shape().n_layers());
  for_each_batch(rows, last_only, kBatchRows, [&](const Batch& batch) {
    TrainingPass pass(*device_, batch, shape(), tape_, products_, {.dtype = options_.dtype});
    head_logits(*device_, frozen_.forward(pass, nullptr), *weights_.head, out);
    out += batch.outputs() * n_outputs();
  });
}

double Trainer::gradients(const Examples& examples, const TrainingHooks& hooks) {
  const std::lock_guard lock(turn_);
  return forward_and_back(examples, true, hooks);
}

std::pair<double, double> Trainer::step(const Examples& examples, const AdamW& optimizer) {
  const std::lock_guard lock(turn_);
  const double mean_loss = forward_and_back(examples, true, {});
  const double norm = std::sqrt(device_->sum_of_squares(gradients_));
  if (std::isfinite(mean_loss) && std::isfinite(norm)) {
    const double clipping = std::min(1.0, optimizer.clip / (norm + 1e-6));
    device_->adamw(trained_, adamw_step(optimizer, steps_ + 1, clipping));
    ++steps_;
  }
  return {mean_loss, norm};
}

void Trainer::set_steps(Index steps) {
  require(steps >= 0 && steps < Index{1} << 62, "the number of steps is out of range");
  const std::lock_guard lock(turn_);
  steps_ = steps;
}

// Checks the examples too.
Index Trainer::count_targets(const Examples& examples) const {
  shape().check_rows(examples.inputs);
  Index count = 0;
  for (const auto row : examples.targets) {
    for (const Token target : row) {
      if (!is_target(target)) continue;
      require(target >= 0 && target < weights_.n_outputs, "a target is not a column of the head");
      ++count;
    }
  }
  require(count > 0, "there is no target");
  return count;
}

// Returns the mean loss. It goes back only if it is `learning`.
double Trainer::forward_and_back(const Examples& examples, bool learning,
                                 const TrainingHooks& hooks) {
  const auto count = static_cast<double>(count_targets(examples));
  const Index lowest = hooks.backward ? 0 : first_trained_layer(weights_);
  tape_.keep_from(learning ? lowest : shape().n_layers());
  PassOptions options{.dtype = options_.dtype, .dropout = learning ? options_.dropout : 0};
  double total = 0;
  const auto run_batch = [&](const Batch& batch, std::span<const Token> targets) {
    TrainingPass pass(*device_, batch, shape(), tape_, products_, options);
    const Matrix outputs = frozen_.forward(pass, hooks.forward);
    const Matrix d_outputs = learning ? tape_.gradient(Slot::outputs, outputs.rows) : Matrix{};
    total +=
        cross_entropy_loss(pass, outputs, *weights_.head, targets, float(1 / count), d_outputs);
    if (learning) backward(pass, weights_, d_outputs, hooks.backward);
    options.accumulate = true;
  };
  for_each_batch_of(examples, mix(scramble(options_.seed), steps_), run_batch);
  return total / count;
}

}  // namespace gptkern
