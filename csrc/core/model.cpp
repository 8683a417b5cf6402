#include "core/model.h"

namespace gptkern {

Outputs forward(ForwardCalls& backend, const Weights& weights, const Batch& batch,
                Workspace& workspace, const PassHooks& hook) {
  using Kind = Workspace::Kind;
  using Stream = Workspace::Stream;
  using enum Site;
  const Layout& layout = workspace.lay_out(batch);
  const auto output_rows = [&](const Activations& all) {
    if (all.rows == batch.outputs) return all;
    const Activations kept = workspace.at(Kind::outputs, 0, batch.outputs);
    backend.gather_outputs(layout, all, kept);
    return kept;
  };

  Activations x = workspace.at(Kind::residual, 0, batch.rows());
  backend.embed(layout, *weights.embedding, x);
  for (Index i = 0; i < std::ssize(weights.layers); ++i) {
    const Layer& layer = weights.layers[i];
    // Of rows whose logits nobody wants, the last layer needs only the keys and values.
    const bool outputs_only = i + 1 == std::ssize(weights.layers) && !hook.any();
    const Index rows = outputs_only ? batch.outputs : batch.rows();
    const Activations qkv = workspace.at(Kind::qkv, i, batch.rows());
    const Activations attended = workspace.at(Kind::attended, i, rows);
    const Activations hidden = workspace.at(Kind::hidden, i, rows);

    hook({resid_pre}, i, x);
    workspace.keep(Stream::before_attention, i, x);
    backend.norm_linear(x, *layer.qkv, Activation::none, qkv);
    hook({q, k, v}, i, qkv);
    backend.attention(layout, i, qkv, attended);
    hook({z}, i, attended);
    if (outputs_only) x = output_rows(x);
    backend.linear_add(attended, *layer.attention_out, x);
    hook({resid_mid}, i, x);
    workspace.keep(Stream::before_mlp, i, x);
    backend.norm_linear(x, *layer.expand, weights.shape.activation, hidden);
    hook({mlp_post}, i, hidden);
    backend.linear_add(hidden, *layer.contract, x);
    hook({resid_post}, i, x);
    check_interrupt();
  }
  const auto [rows, normed] = hook.final_norm(x, *weights.head, workspace);
  return {layout, {output_rows(rows), normed}};
}

Model::Model(std::unique_ptr<Backend> backend, const Shape& shape, const Fetch& fetch)
    : device_(std::make_shared<Device>()) {
  device_->backend = std::move(backend);
  device_->workspace = device_->backend->make_workspace();
  weights_ = load_weights(*device_->backend, shape, fetch);
}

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

Outputs Model::run(const Batch& batch) const {
  device_->rows_run += batch.rows();
  return forward(backend(), weights(), batch, workspace(), {hooks(), backend(), batch});
}

void Model::run_ahead(const Batch& batch, const Sampling& sampling, Index steps, Token* out) const {
  device_->rows_run += steps * batch.rows();
  backend().run_ahead(weights(), batch, workspace(), sampling, steps, out);
}

}  // namespace gptkern
