#include "core/training/taped_pass.h"

namespace gptkern {
namespace {

// The queries, the keys or the values.
Matrix third(const Matrix& qkv, Index part) {
  return qkv.some_columns(part * qkv.columns / 3, qkv.columns / 3);
}

}  // namespace

void TapedPass::keep(Slot slot, Index layer, const Matrix& x) {
  if (keeps(layer)) device.copy(x, tape.at(slot, layer, x.rows));
}

void TapedPass::attention(Index layer, const Matrix& qkv, const Pattern& pattern,
                          const Matrix& out) {
  AttentionProblem problem = attention_problem(layer, qkv, out.rows);
  problem.pattern = pattern;
  device.attention(problem, out);
}

void TapedPass::attention_backward(const Matrix& d_out, Index layer, const Matrix& qkv,
                                   const Matrix& d_qkv) {
  if (d_out.rows < qkv.rows) device.clear(third(d_qkv, 0));  // only the outputs had queries
  device.attention_backward(attention_problem(layer, qkv, d_out.rows), d_out, third(d_qkv, 0),
                            third(d_qkv, 1), third(d_qkv, 2));
}

// The `queries` are all of the batch's rows, or only its outputs.
AttentionProblem TapedPass::attention_problem(Index layer, const Matrix& qkv, Index queries) {
  sequences_.clear();
  Index output = 0;
  for (const Segment& segment : batch.segments) {
    const Index own = queries < batch.rows() ? segment.outputs : segment.rows;
    const Index first = segment.first_row;
    sequences_.push_back({first + segment.rows - own, own, first, segment.rows, output});
    output += own;
  }
  return {.q = third(qkv, 0),
          .k = third(qkv, 1),
          .v = third(qkv, 2),
          .heads = shape_.n_heads,
          .sequences = sequences_,
          .scale = shape_.attention_scales[layer],
          .dropout = attention_dropout(layer)};
}

}  // namespace gptkern
