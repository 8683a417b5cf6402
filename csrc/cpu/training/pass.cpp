#include "cpu/training/pass.h"

#include <numeric>

#include "core/sampling.h"
#include "cpu/training/dropout.h"

namespace gptkern::cpu {
namespace {

class CpuPass : public TrainingPass {
 public:
  CpuPass(PassMemory& memory, const Batch& batch, const PassOptions& options)
      : m_(memory),
        executor_(memory.executor),
        width_(memory.shape.emb_dim),
        batch_(batch),
        accumulate_(options.accumulate),
        dropout_(dropout_rate(options.dropout)) {
    m_.tape.keep_from(options.first_kept_layer);
    for (const Segment& segment : batch.segments) {
      first_outputs_.push_back(std::ssize(output_rows_));
      for (Index position = 0; position < segment.rows; ++position) {
        if (position >= segment.rows - segment.outputs) output_rows_.push_back(std::ssize(seeds_));
        positions_.push_back(static_cast<Token>(position));
        seeds_.push_back(segment.seed);
      }
    }
  }

  Tape& tape() override { return m_.tape; }

  void embed(const Layout&, const Embedding& embedding, const Activations& out) override {
    const TrainableEmbedding& tables = trainable(embedding);
    const Rows x = rows_of(out);
    executor_.for_rows(x.count, width_, [&](Index row) {
      std::copy_n(tables.tokens.values + batch_.tokens[row] * width_, width_, x[row]);
      training().add(tables.positions.values + positions_[row] * width_, width_, x[row]);
    });
    drop(kEmbeddingSite, x, x);
  }

  void embed_backward(const Embedding& embedding, const Activations& d_out) override {
    const TrainableEmbedding& tables = trainable(embedding);
    const Rows d = drop(kEmbeddingSite, rows_of(d_out), rows_of(d_out));
    const auto add = [&](const Parameter& table, std::span<const Token> places, bool begun) {
      if (!table.gradient) return;
      executor_.for_rows(begun ? 0 : table.rows, width_, [&](Index row) {
        std::fill_n(table.gradient + row * width_, width_, 0.f);
      });
      m_.sums.add_to_table(d, width_, places, table.gradient);
    };
    add(tables.tokens, batch_.tokens, accumulate_ || tables.tied);  // the head came first
    add(tables.positions, positions_, accumulate_);
  }

  void norm_linear(const Activations& in, const Linear& linear, Activation activation,
                   const Activations& out) override {
    const TrainableLinear& own = trainable(linear);
    // Attention magnifies the rounding of queries and keys. With them in bfloat16, the gradients of
    // some of GPT-2's norms have a cosine of only 0.998 with the true ones.
    const bool widen = activation == Activation::none && m_.dtype == DType::bfloat16;
    LinearGradients& product = widen ? m_.float32_linear : m_.linear;
    product.forward(normalise(rows_of(in), own), own, before_activation(out), false);
    if (activation != Activation::none) activate(activation, out);
  }

  void activate(Activation activation, const Activations& hidden) override {
    const Rows from = before_activation(hidden), to = rows_of(hidden);
    executor_.for_rows(to.count, hidden.columns, [&](Index row) {
      executor_.kernels.gelu(from[row], hidden.columns, activation, to[row]);
    });
  }

  void norm_linear_backward(const Activations& in, const Linear& linear, Activation activation,
                            const Activations& out, const Activations& d_out,
                            const Activations* d_in) override {
    const TrainableLinear& own = trainable(linear);
    const Rows x = rows_of(in), d = rows_of(d_out), before = before_activation(out);
    if (activation != Activation::none) {
      executor_.for_rows(d.count, out.columns, [&](Index row) {
        training().gelu_backward(d[row], before[row], out.columns, activation, d[row]);
      });
    }
    const bool through_norm = d_in || own.norm_trains();
    const Rows d_normed = reserve_rows(m_.d_normed, x.count, width_);
    m_.linear.backward(own.matrix_trains() ? normalise(x, own) : x, own, d,
                       through_norm ? &d_normed : nullptr, accumulate_);
    if (through_norm) norm_backward(d_normed, x, own, d_in ? rows_of(*d_in) : d_normed, d_in);
  }

  void attention(const Layout&, Index layer, const Activations& qkv,
                 const Activations& out) override {
    for_each_head(layer, qkv, out, [&](const HeadAttention& head, float* rows, float* scratch) {
      training().attend_with_dropout(head, rows, out.stride, scratch);
    });
  }

  void attention_backward(Index layer, const Activations& qkv, const Activations& d_out,
                          const Activations& d_qkv) override {
    for_each_head(layer, qkv, d_out, [&](const HeadAttention& head, float* d_rows, float* scratch) {
      float* const d_k = rows_of(d_qkv).data + (head.k - rows_of(qkv).data);
      // In the last layer, only the outputs have queries.
      float* d_q = d_k - width_;
      for (Index row = head.queries; row < head.keys; ++row, d_q += head.stride) {
        std::fill_n(d_q, head.head_dim, 0.f);
      }
      training().attend_backward(head, d_rows, d_out.stride, d_q, d_k, d_k + width_, scratch);
    });
  }

  void linear_add(const Activations& in, const Linear& linear, const Activations& out) override {
    const TrainableLinear& own = trainable(linear);
    const Rows x = rows_of(out);
    if (!drops()) return m_.linear.forward(rows_of(in), own, x, true);
    const Rows added = reserve_rows(m_.spare, x.count, width_);
    m_.linear.forward(rows_of(in), own, added, false);
    drop(own.dropout_site, added, added);
    executor_.for_rows(x.count, width_,
                       [&](Index row) { training().add(added[row], width_, x[row]); });
  }

  void linear_add_backward(const Activations& in, const Linear& linear, const Activations& d_out,
                           const Activations& d_in) override {
    const TrainableLinear& own = trainable(linear);
    const Rows d_added =
        drop(own.dropout_site, rows_of(d_out), reserve_rows(m_.spare, d_out.rows, width_));
    const Rows d_x = rows_of(d_in);
    m_.linear.backward(rows_of(in), own, d_added, &d_x, accumulate_);
  }

  void gather_outputs(const Layout&, const Activations& in, const Activations& out) override {
    gather(rows_of(in), output_rows_, rows_of(out));
  }

  void scatter_outputs(const Activations& in, const Activations& out) override {
    scatter(rows_of(in), output_rows_, rows_of(out));
  }

  double head_loss(const Activations& in, const Head& head, std::span<const Token> all_targets,
                   float weight, const Activations* d_in) override {
    const TrainableLinear& own = trainable(head);
    std::vector<Index> rows;
    std::vector<Token> targets;
    for (Index row = 0; row < in.rows; ++row) {
      if (all_targets[row] == kNoTarget) continue;
      rows.push_back(row);
      targets.push_back(all_targets[row]);
    }
    const Rows x = reserve_rows(m_.spare, std::ssize(rows), width_);
    const Rows d = reserve_rows(m_.d_normed, x.count, width_);
    gather(rows_of(in), rows, x);
    std::vector<float> losses(x.count);
    const std::vector<float> d_losses(x.count, weight);
    m_.cross_entropy.run({.x = normalise(x, own),
                          .weight = operand(own.weight),
                          .bias = own.bias.values,
                          .dtype = m_.dtype,
                          .targets = targets.data(),
                          .losses = losses.data(),
                          .d_losses = d_in ? d_losses.data() : nullptr,
                          .d_x = d,
                          .d_weight = gradient_of(own.weight),
                          .d_bias = gradient_of(own.bias)});
    if (d_in) {
      norm_backward(d, x, own, d, false);
      scatter(d, rows, rows_of(*d_in));
    }
    return std::accumulate(losses.begin(), losses.end(), 0.0);
  }

  void head_logits(const Activations& in, const Head& head, float* out) override {
    const TrainableLinear& own = trainable(head);
    ArrayProduct(executor_).multiply(operand(normalise(rows_of(in), own), width_),
                                     transposed(operand(own.weight)), DType::float32,
                                     {out, in.rows, own.weight.rows}, false, own.bias.values);
  }

 private:
  const Kernels& training() const { return executor_.kernels; }
  Gradient gradient_of(const Parameter& p) const { return {p.gradient, accumulate_}; }

  static Rows before_activation(const Activations& x) {
    return {static_cast<float*>(x.before_activation ? x.before_activation : x.data), x.rows,
            x.stride};
  }

  NormView norm_of(const TrainableLinear& linear) const {
    const float* shift = linear.norm_shift.values;
    return {linear.norm_scale.values, shift ? shift : m_.no_shift.data(), m_.shape.eps};
  }

  Rows normalise(ConstRows x, const TrainableLinear& linear) {
    const Rows normed = reserve_rows(m_.normed, x.count, width_);
    const NormView norm = norm_of(linear);
    executor_.for_rows(x.count, width_, [&](Index row) {
      executor_.kernels.layer_norm(x[row], nullptr, width_, norm, normed[row], nullptr);
    });
    return normed;
  }

  void norm_backward(ConstRows d_normed, ConstRows x, const TrainableLinear& linear, Rows d_x,
                     bool add) {
    m_.sums.layer_norm_backward(d_normed, x, width_, norm_of(linear), d_x, add,
                                gradient_of(linear.norm_scale), gradient_of(linear.norm_shift));
  }

  void gather(ConstRows from, std::span<const Index> rows, Rows to) const {
    executor_.for_rows(to.count, width_,
                       [&](Index i) { std::copy_n(from[rows[i]], width_, to[i]); });
  }

  void scatter(ConstRows from, std::span<const Index> rows, Rows to) const {
    executor_.for_rows(to.count > from.count ? to.count : 0, width_,
                       [&](Index row) { std::fill_n(to[row], width_, 0.f); });
    executor_.for_rows(from.count, width_,
                       [&](Index i) { std::copy_n(from[i], width_, to[rows[i]]); });
  }

  bool drops() const { return dropout_.threshold > 0; }

  // Batches do not come into it, so a token's draws do not depend on how the step is cut.
  std::uint64_t dropout_key(Index site, Index row) const {
    return mix(mix(seeds_[row], site), positions_[row]);
  }

  // Returns `x` itself where there is no dropout, and otherwise `out`.
  Rows drop(Index site, Rows x, Rows out) const {
    if (!drops()) return x;
    executor_.for_rows(x.count, width_, [&](Index i) {
      const Index row = x.count == batch_.rows() ? i : output_rows_[i];
      training().dropout(x[i], width_, std::uint32_t(dropout_key(site, row)), dropout_, out[i]);
    });
    return out;
  }

  // Calls use(head, its part of `by_query`, scratch) for each head of each segment. `by_query` has
  // a row for each of the batch's rows, or only for its outputs.
  template <class Use>
  void for_each_head(Index layer, const Activations& qkv, const Activations& by_query,
                     const Use& use) const {
    const Index heads = m_.shape.n_heads, head_dim = m_.shape.head_dim();
    const Index longest = std::ranges::max(batch_.segments, {}, &Segment::rows).rows;
    const Index floats = training().attention_scratch(longest, head_dim);
    const bool outputs_only = by_query.rows < batch_.rows();
    executor_.run(
        std::ssize(batch_.segments) * heads, floats + longest, [&](Index task, float* scratch) {
          const Segment& segment = batch_.segments[task / heads];
          const Index head = task % heads, queries = outputs_only ? segment.outputs : segment.rows;
          const Index first_query = segment.first_row + segment.rows - queries;
          auto* keys = reinterpret_cast<std::uint32_t*>(scratch + floats);
          for (Index q = 0; drops() && q < queries; ++q) {
            keys[q] = std::uint32_t(mix(dropout_key(attention_site(layer), first_query + q), head));
          }
          const float* k = rows_of(qkv)[segment.first_row] + width_ + head * head_dim;
          const Index out_row = outputs_only ? first_outputs_[task / heads] : segment.first_row;
          use({.q = rows_of(qkv)[first_query] + head * head_dim,
               .k = k,
               .v = k + width_,
               .stride = qkv.stride,
               .queries = queries,
               .keys = segment.rows,
               .head_dim = head_dim,
               .scale = m_.shape.attention_scales[layer],
               .dropout = dropout_,
               .dropout_keys = keys},
              rows_of(by_query)[out_row] + head * head_dim, scratch);
        });
  }

  PassMemory& m_;
  Executor& executor_;
  const Index width_;
  const Batch& batch_;
  const bool accumulate_;
  const DropoutRate dropout_;
  std::vector<Token> positions_;      // of each row
  std::vector<std::uint64_t> seeds_;  // of each row's segment
  std::vector<Index> output_rows_;    // of each output
  std::vector<Index> first_outputs_;  // of each segment
};

}  // namespace

std::unique_ptr<TrainingPass> make_pass(PassMemory& memory, const Batch& batch,
                                        const PassOptions& options) {
  return std::make_unique<CpuPass>(memory, batch, options);
}

}  // namespace gptkern::cpu
