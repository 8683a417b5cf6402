#include "core/model.h"

#include <mutex>

namespace gptkern {

class Model::InferencePass final : public Pass {
 public:
  InferencePass(State& state, const Batch& of) : Pass(*state.device, of), state_(state) {}

  Outputs run(const Weights& weights, const Hooks* hooks) {
    layout_ = &device.lay_out(batch, state_.layout);
    return {*layout_, forward(*this, weights, hooks)};
  }

  // Nothing of a layer is needed once the next has begun, so all get the same memory.
  Matrix at(Slot slot, Index, Index rows) override { return state_.workspace.at(slot, rows); }

  void embed(const Embedding& embedding, const Matrix& out) override {
    device.embed(*layout_, embedding, out);
  }

  void norm_linear(const Matrix& in, const Linear& linear, Activation activation,
                   const Matrix& out) override {
    device.linear(in, linear, {}, activation, out);
  }

  void attention(Index layer, const Matrix& qkv, const Pattern& pattern,
                 const Matrix& out) override {
    device.paged_attention(*layout_, *state_.cache, layer, qkv, pattern, out);
  }

  void linear_add(const Matrix& in, const Linear& linear, const Matrix& out) override {
    device.linear(in, linear, {}, Activation::none, added_to(out));
  }

  // The norm stays fused into the head unless a hook changes it, so that an idle hook changes no
  // bit.
  HeadInput final_norm(const Matrix& in, const Head& head, const PassHooks& hook) override {
    if (!hook.watches(HookSite::final_norm, 0)) return {in};
    const Matrix normed = at(Slot::normed, 0, in.rows);
    device.final_norm(in, head, normed);
    return hook({HookSite::final_norm}, 0, normed) ? HeadInput{normed, true} : HeadInput{in};
  }

 private:
  State& state_;
  const Layout* layout_ = nullptr;
};

Model::Model(std::unique_ptr<Device> device, const Shape& shape, DType dtype, const Fetch& fetch)
    : state_(std::make_shared<State>(std::move(device), shape, dtype)),
      weights_(load_weights(*state_->device, shape, dtype, fetch)) {}

Model Model::with_hooks(Shared<Hooks> hooks) const {
  Model view = *this;
  view.hooks_ = std::move(hooks);
  return view;
}

Model Model::with_weights(Shared<Weights> weights) const {
  Model view = *this;
  view.weights_ = std::move(weights);
  return view;
}

Model Model::with_replaced(const Fetch& fetch) const {
  const std::lock_guard lock(turn());
  device().start_new_weights();
  Model view = with_weights(load_weights(device(), shape(), state_->dtype, fetch, &weights()));
  device().start_new_weights();
  return view;
}

Outputs Model::run(const Batch& batch) const {
  state_->rows_run += batch.rows();
  return InferencePass(*state_, batch).run(weights(), hooks());
}

void Model::run_ahead(const Batch& batch, const Sampling& sampling, Index steps, Token* out) const {
  state_->rows_run += steps * batch.rows();
  const auto pass = [&] { return InferencePass(*state_, batch).run(weights(), nullptr); };
  device().run_ahead(pass, head(), sampling, steps, out);
}

HeadInput Model::run_final_norm(const float* residual, Index rows, Index text) const {
  const Batch batch{.segments = {{.rows = rows, .text = text}}};
  InferencePass pass(*state_, batch);
  const Matrix x = pass.at(Slot::residual, 0, rows);
  device().write(residual, x);
  return pass.final_norm(x, head(), {hooks(), device(), batch});
}

}  // namespace gptkern
