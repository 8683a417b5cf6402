#include "core/forward.h"

#include "core/process.h"

namespace gptkern {
namespace {

Matrix output_rows_of(Pass& pass, const Matrix& all) {
  if (all.rows == pass.batch.outputs()) return all;
  const Matrix outputs = pass.at(Slot::outputs, 0, pass.batch.outputs());
  pass.device.gather(all, pass.batch.output_rows, outputs);
  return outputs;
}

// Returns the residual stream.
Matrix apply_layers(Pass& pass, const Weights& weights, const PassHooks& hook, Index first,
                    Index end) {
  using enum HookSite;
  const Batch& batch = pass.batch;
  Matrix x = pass.at(Slot::residual, 0, batch.rows());
  if (first == 0) pass.embed(*weights.embedding, x);
  for (Index i = first; i < end; ++i) {
    const Layer& layer = weights.layers[i];
    // Of rows whose logits nobody wants, the last layer needs only the keys and values.
    const bool outputs_only = i + 1 == std::ssize(weights.layers) && !hook.any();
    const Index rows = outputs_only ? batch.outputs() : batch.rows();
    const Matrix qkv = pass.at(Slot::qkv, i, batch.rows());
    const Matrix attended = pass.at(Slot::attended, i, rows);
    const Matrix hidden = pass.at(Slot::hidden, i, rows);

    hook({resid_pre}, i, x);
    pass.keep(Slot::attention_input, i, x);
    pass.norm_linear(x, *layer.qkv, Activation::none, qkv);
    hook({q, k, v}, i, qkv);
    pass.attention(i, qkv, attended);
    hook({z}, i, attended);
    if (outputs_only) x = output_rows_of(pass, x);
    pass.linear_add(attended, *layer.attention_out, x);
    hook({resid_mid}, i, x);
    pass.keep(Slot::mlp_input, i, x);
    pass.norm_linear(x, *layer.expand, weights.shape.activation, hidden);
    hook({mlp_post}, i, hidden);
    pass.linear_add(hidden, *layer.contract, x);
    hook({resid_post}, i, x);
    check_interrupt();
  }
  return x;
}

}  // namespace

HeadInput forward(Pass& pass, const Weights& weights, const Hooks* hooks, Index first_layer) {
  const PassHooks hook(hooks, pass.device, pass.batch);
  const Matrix x = apply_layers(pass, weights, hook, first_layer, std::ssize(weights.layers));
  const auto [rows, normed] = pass.final_norm(x, *weights.head, hook);
  return {output_rows_of(pass, rows), normed};
}

Matrix forward_up_to(Pass& pass, const Weights& weights, Index layer) {
  return apply_layers(pass, weights, {nullptr, pass.device, pass.batch}, 0, layer);
}

}  // namespace gptkern
