#include "core/backward.h"

#include "core/process.h"

namespace gptkern {

void backward(TrainingPass& pass, const Weights& weights, const Batch& batch, Activations d_x,
              Index first_layer) {
  using Kind = Workspace::Kind;
  using enum Workspace::Stream;
  Tape& tape = pass.tape();
  const Activation activation = weights.shape.activation;
  const bool embedding_trains = trainable(*weights.embedding).trains();
  const auto all_rows = [&](const Activations& outputs) {
    if (outputs.rows == batch.rows()) return outputs;
    const Activations all = tape.gradient(Kind::residual, batch.rows());
    pass.scatter_outputs(outputs, all);
    return all;
  };

  for (Index i = std::ssize(weights.layers) - 1; i >= first_layer; --i) {
    const Layer& layer = weights.layers[i];
    const Index rows = d_x.rows;  // in the last layer, only the outputs
    const Activations qkv = tape.at(Kind::qkv, i, batch.rows());
    const Activations attended = tape.at(Kind::attended, i, rows);
    const Activations hidden = tape.at(Kind::hidden, i, rows);
    const Activations d_qkv = tape.gradient(Kind::qkv, batch.rows());
    const Activations d_attended = tape.gradient(Kind::attended, rows);
    const Activations d_hidden = tape.gradient(Kind::hidden, rows);
    const bool goes_further = i > first_layer || embedding_trains;

    if (trainable(*layer.contract).matrix_trains()) pass.activate(activation, hidden);
    pass.linear_add_backward(hidden, *layer.contract, d_x, d_hidden);
    pass.norm_linear_backward(tape.kept(before_mlp, i, rows), *layer.expand, activation, hidden,
                              d_hidden, &d_x);
    pass.linear_add_backward(attended, *layer.attention_out, d_x, d_attended);
    d_x = all_rows(d_x);
    pass.attention_backward(i, qkv, d_attended, d_qkv);
    pass.norm_linear_backward(tape.kept(before_attention, i, batch.rows()), *layer.qkv,
                              Activation::none, qkv, d_qkv, goes_further ? &d_x : nullptr);
    check_interrupt();
  }
  if (embedding_trains) pass.embed_backward(*weights.embedding, d_x);
}

}  // namespace gptkern
