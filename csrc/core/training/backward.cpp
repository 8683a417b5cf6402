#include "core/training/backward.h"

#include "core/errors.h"
#include "core/interrupt.h"

namespace gptkern {

namespace {

// Attention's twin never stores the gradient by its weights, so for a hook it is worked out again.
void show_pattern(TapedPass& pass, const PassHooks& hook, Index layer, Index heads,
                  const Matrix& d_attended, const Matrix& qkv) {
  require(!pass.drops(), "a pattern has no gradient under dropout");
  const Matrix d_pattern = hook.pattern(heads);
  const Index width = d_attended.columns, head_dim = width / heads;
  for (const Segment& segment : pass.batch.segments) {
    const auto part = [&](const Matrix& x, Index first, Index columns) {
      return x.some_rows(segment.first_row, segment.rows).some_columns(first, columns);
    };
    for (Index head = 0; head < heads; ++head) {
      pass.device.matmul({.left = part(d_attended, head * head_dim, head_dim),
                          .right = transposed(part(qkv, 2 * width + head * head_dim, head_dim))},
                         part(d_pattern, head * segment.rows, segment.rows));
      for (Index row = 0; row + 1 < segment.rows; ++row) {
        const Matrix later = part(d_pattern, head * segment.rows + row + 1, segment.rows - row - 1);
        pass.device.clear(later.some_rows(row, 1));
      }
    }
  }
  hook({HookSite::pattern}, layer, d_pattern);
}

}  // namespace

void backward(TapedPass& pass, const Weights& weights, const Matrix& d_outputs,
              const Hooks* hooks) {
  using enum HookSite;
  Device& device = pass.device;
  Tape& tape = pass.tape;
  const Batch& batch = pass.batch;
  const PassHooks hook(hooks, device, batch);
  const Activation activation = weights.shape.activation;
  const bool embedding_trains = pass.trains_tables(*weights.embedding);
  const auto all_rows = [&](const Matrix& outputs) {
    if (outputs.rows == batch.rows()) return outputs;
    const Matrix all = tape.gradient(Slot::residual, batch.rows());
    device.gather_backward(outputs, batch.output_rows, all);
    return all;
  };

  Matrix d_x = hook.any() ? all_rows(d_outputs) : d_outputs;
  hook({final_norm}, 0, d_x);
  pass.final_norm_backward(d_x, *weights.head);
  for (Index i = std::ssize(weights.layers) - 1; i >= tape.first_kept(); --i) {
    const Layer& layer = weights.layers[i];
    const Index rows = d_x.rows;  // in the last layer, perhaps only the outputs
    const Matrix attention_input = tape.at(Slot::attention_input, i, batch.rows());
    const Matrix qkv = tape.at(Slot::qkv, i, batch.rows());
    const Matrix attended = tape.at(Slot::attended, i, rows);
    const Matrix mlp_input = tape.at(Slot::mlp_input, i, rows);
    const Matrix mlp_pre = tape.at(Slot::mlp_pre, i, rows);
    const Matrix hidden = tape.at(Slot::hidden, i, rows);
    const Matrix d_qkv = tape.gradient(Slot::qkv, batch.rows());
    const Matrix d_attended = tape.gradient(Slot::attended, rows);
    const Matrix d_hidden = tape.gradient(Slot::hidden, rows);
    const bool goes_further =
        i > tape.first_kept() || embedding_trains || hook.watches(resid_pre, i);

    hook({resid_post}, i, d_x);
    hook({mlp_out}, i, d_x);
    if (pass.trains_matrix(*layer.contract)) device.gelu(mlp_pre, activation, hidden);
    pass.linear_add_backward(d_x, hidden, *layer.contract, d_hidden);
    hook({mlp_post}, i, d_hidden);
    device.gelu_backward(d_hidden, mlp_pre, activation, d_hidden);
    hook({HookSite::mlp_pre}, i, d_hidden);
    pass.norm_linear_backward(d_hidden, mlp_input, *layer.expand, d_x);
    hook({resid_mid}, i, d_x);
    hook({attn_out}, i, d_x);
    pass.linear_add_backward(d_x, attended, *layer.attention_out, d_attended);
    d_x = all_rows(d_x);
    hook({z}, i, d_attended);
    if (hook.watches(pattern, i))
      show_pattern(pass, hook, i, weights.shape.n_heads, d_attended, qkv);
    pass.attention_backward(d_attended, i, qkv, d_qkv);
    hook({q, k, v}, i, d_qkv);
    pass.norm_linear_backward(d_qkv, attention_input, *layer.qkv, goes_further ? d_x : Matrix{});
    hook({resid_pre}, i, d_x);
    check_interrupt();
  }
  if (embedding_trains) pass.embed_backward(d_x, *weights.embedding);
}

}  // namespace gptkern
