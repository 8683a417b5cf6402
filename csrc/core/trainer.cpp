#include "core/trainer.h"

#include <algorithm>
#include <mutex>

#include "core/backward.h"
#include "core/errors.h"
#include "core/model.h"

namespace gptkern {
namespace {

bool is_target(Token target) { return target != kNoTarget; }

// Calls use(batch, targets) with a target for each of the batch's outputs. A row's outputs run from
// its first target to its last. What follows that cannot change the loss, and is left out.
template <class Use>
void for_each_batch(const Examples& examples, Index budget, std::uint64_t seed, const Use& use) {
  Batch batch;
  std::vector<Token> targets;
  for (Index row = 0; row < std::ssize(examples.inputs); ++row) {
    const std::span<const Token> all = examples.targets[row];
    const auto first = std::find_if(all.begin(), all.end(), is_target);
    if (first == all.end()) continue;
    const auto end = std::find_if(all.rbegin(), all.rend(), is_target).base();
    if (!batch.has_room(end - all.begin(), budget)) {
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

Trainer::Trainer(std::unique_ptr<TrainingDevice> device, const Shape& shape,
                 const NamedParameters& parameters, const TrainerOptions& options)
    : device_(std::move(device)),
      weights_(arrange(shape, parameters, options.lora_scale)),
      options_(options) {
  require(options.dropout >= 0 && options.dropout < 1, "dropout is not in [0, 1)");
  for (const auto& [name, parameter] : parameters) {
    if (parameter.gradient) trained_.push_back(parameter);
  }
}

double Trainer::loss(const Examples& examples) {
  const std::lock_guard lock(turn_);
  return run(examples, false);
}

void Trainer::logits(IdRows rows, bool last_only, float* out) {
  for (const auto row : rows) {
    require(std::ssize(row) <= weights_.shape.context_length, "a row is longer than the context");
    weights_.shape.check_ids(row);
  }
  const std::lock_guard lock(turn_);
  Batch batch;
  for (auto row = rows.begin(); row != rows.end(); batch.clear()) {
    for (; row != rows.end() && batch.has_room(std::ssize(*row), device_->batch_rows()); ++row) {
      batch.add(*row, {.outputs = last_only ? 1 : std::ssize(*row)});
    }
    const auto pass = device_->begin(batch, {.first_kept_layer = weights_.shape.n_layers()});
    const Activations x = forward(*pass, weights_, batch, pass->tape()).head_input.rows;
    pass->head_logits(x, *weights_.head, out);
    out += x.rows * n_outputs();
  }
}

double Trainer::gradients(const Examples& examples) {
  const std::lock_guard lock(turn_);
  return run(examples, true);
}

std::pair<double, double> Trainer::step(const Examples& examples, const AdamW& optimizer,
                                        double clip) {
  const std::lock_guard lock(turn_);
  const double mean_loss = run(examples, true);
  const double norm = std::sqrt(device_->gradient_squares(trained_));
  if (std::isfinite(mean_loss) && std::isfinite(norm)) {
    const double clipping = std::min(1.0, clip / (norm + 1e-6));
    device_->update(trained_, adamw_step(optimizer, steps_ + 1, clipping));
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
  Index count = 0;
  for (std::size_t row = 0; row < examples.inputs.size(); ++row) {
    require(std::ssize(examples.inputs[row]) <= weights_.shape.context_length,
            "a row is longer than the context");
    weights_.shape.check_ids(examples.inputs[row]);
    for (const Token target : examples.targets[row]) {
      if (!is_target(target)) continue;
      require(target >= 0 && target < weights_.n_outputs, "a target is not a column of the head");
      ++count;
    }
  }
  require(count > 0, "there is no target");
  return count;
}

double Trainer::run(const Examples& examples, bool learning) {
  const auto count = static_cast<double>(count_targets(examples));
  PassOptions options{
      .dropout = learning ? options_.dropout : 0,
      .first_kept_layer = learning ? first_trained_layer(weights_) : weights_.shape.n_layers()};
  double total = 0;
  const auto run_batch = [&](const Batch& batch, std::span<const Token> targets) {
    const std::unique_ptr<TrainingPass> pass = device_->begin(batch, options);
    const Activations x = forward(*pass, weights_, batch, pass->tape()).head_input.rows;
    const Activations d_x = pass->tape().gradient(Workspace::Kind::outputs, x.rows);
    total += pass->head_loss(x, *weights_.head, targets, static_cast<float>(1 / count),
                             learning ? &d_x : nullptr);
    if (learning) backward(*pass, weights_, batch, d_x, options.first_kept_layer);
    options.accumulate = true;
  };
  for_each_batch(examples, device_->batch_rows(), mix(scramble(options_.seed), steps_), run_batch);
  return total / count;
}

}  // namespace gptkern
