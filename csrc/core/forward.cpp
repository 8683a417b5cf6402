#include "core/forward.h"

#include "core/interrupt.h"

namespace gptkern {
namespace {

Matrix output_rows_of(Pass& pass, const Matrix& all) {
  if (all.rows == pass.batch.outputs()) return all;
  const Matrix outputs = pass.at(Slot::outputs, 0, pass.batch.outputs());
  pass.device.gather(all, pass.batch.output_rows, outputs);
  return outputs;
}

// Each of the next three is one fused call, unless a value inside it is watched or kept. On the
// CPU, its parts give the same bits.

void attend(Pass& pass, const PassHooks& hook, Index layer, Index heads, const Matrix& qkv,
            const Matrix& out) {
  if (!hook.watches(HookSite::pattern, layer)) return pass.attention(layer, qkv, {}, out);
  const Matrix weights = hook.pattern(heads);
  pass.attention(layer, qkv, {weights}, out);
  if (hook({HookSite::pattern}, layer, weights)) pass.attention(layer, qkv, {weights, true}, out);
}

void expand(Pass& pass, const PassHooks& hook, Index layer, const Matrix& x, const Linear& linear,
            Activation activation, const Matrix& out) {
  const bool fused = !hook.watches(HookSite::mlp_pre, layer) && !pass.keeps(layer);
  if (fused) return pass.norm_linear(x, linear, activation, out);
  const Matrix pre = pass.at(Slot::mlp_pre, layer, x.rows);
  pass.norm_linear(x, linear, Activation::none, pre);
  hook({HookSite::mlp_pre}, layer, pre);
  pass.device.gelu(pre, activation, out);
}

void add_branch(Pass& pass, const PassHooks& hook, HookSite site, Index layer, const Matrix& in,
                const Linear& linear, const Matrix& x) {
  if (!hook.watches(site, layer)) return pass.linear_add(in, linear, x);
  const Matrix branch = pass.at(Slot::branch, layer, x.rows);
  pass.device.clear(branch);
  pass.linear_add(in, linear, branch);
  hook({site}, layer, branch);
  pass.device.copy(branch, added_to(x));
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
    attend(pass, hook, i, weights.shape.n_heads, qkv, attended);
    hook({z}, i, attended);
    if (outputs_only) x = output_rows_of(pass, x);
    add_branch(pass, hook, attn_out, i, attended, *layer.attention_out, x);
    hook({resid_mid}, i, x);
    pass.keep(Slot::mlp_input, i, x);
    expand(pass, hook, i, x, *layer.expand, weights.shape.activation, hidden);
    hook({mlp_post}, i, hidden);
    add_branch(pass, hook, mlp_out, i, hidden, *layer.contract, x);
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
