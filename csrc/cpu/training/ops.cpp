#include "cpu/training/ops.h"

#include "core/sampling.h"
#include "cpu/training/cross_entropy.h"
#include "cpu/training/dropout.h"
#include "cpu/training/update.h"

namespace gptkern::cpu {
namespace {

// Rows are packed this many at a time, so that working memory does not grow with them.
constexpr Index kRowsAtOnce = 1536;
constexpr Index kGeluPiece = 16384;

class CpuTrainingOps : public TrainingOps {
 public:
  explicit CpuTrainingOps(int threads)
      : executor_(threads), product_(executor_), cross_entropy_(executor_), sums_(executor_) {
    executor_.flushes_subnormals = true;
  }

  void matmul_backward(const ProductProblem& p, const float* d_out, float* d_a, float* d_b,
                       float* d_bias) override {
    require(trains_in(p.dtype), "training needs float32 or bfloat16");
    const Operand b{p.b, p.depth, p.columns, p.columns};
    Index row = 0;
    do {
      const Index rows = std::min(kRowsAtOnce, p.rows - row);
      const Operand a{p.a + row * p.depth, rows, p.depth, p.depth};
      const ConstRows d{d_out + row * p.columns, rows, p.columns};
      product_.multiply(operand(d, p.columns), transposed(b), p.dtype,
                        {d_a + row * p.depth, rows, p.depth});
      product_.multiply(transposed(a), operand(d, p.columns), p.dtype, {d_b, p.depth, p.columns},
                        row > 0);
      sums_.add_rows(d, p.columns, {d_bias, row > 0});
      row += rows;
    } while (row < p.rows);
  }

  void linear_cross_entropy_backward(const ProductProblem& p, const Token* targets,
                                     const float* d_losses, float* losses, float* d_a,
                                     float* d_b) override {
    require(trains_in(p.dtype), "training needs float32 or bfloat16");
    if (p.rows == 0) std::fill_n(d_b, p.columns * p.depth, 0.f);
    cross_entropy_.run({.x = {p.a, p.rows, p.depth},
                        .weight = {p.b, p.columns, p.depth, p.depth},
                        .bias = nullptr,
                        .dtype = p.dtype,
                        .targets = targets,
                        .losses = losses,
                        .d_losses = d_losses,
                        .d_x = {d_a, p.rows, p.depth},
                        .d_weight = {d_b}});
  }

  void layer_norm_backward(const float* d_out, const float* x, Index rows, Index columns,
                           const NormView& norm, float* d_x, float* d_scale,
                           float* d_shift) override {
    if (columns == 0) return;
    sums_.layer_norm_backward({d_out, rows, columns}, {x, rows, columns}, columns, norm,
                              {d_x, rows, columns}, false, {d_scale}, {d_shift});
  }

  void gelu_backward(const float* d_out, const float* x, Index count, Activation form,
                     float* d_x) override {
    executor_.run(ceil_div(count, kGeluPiece), 0, [&](Index piece, float*) {
      const Index at = piece * kGeluPiece;
      executor_.kernels.gelu_backward(d_out + at, x + at, std::min(kGeluPiece, count - at), form,
                                      d_x + at);
    });
  }

  void attention_backward(const AttentionProblem& p, const float* d_out, float* d_q, float* d_k,
                          float* d_v) override {
    if (p.heads == 0 || p.head_dim == 0 || p.queries + p.keys == 0) return;
    const Index floats = executor_.kernels.attention_scratch(p.keys, p.head_dim);
    executor_.run(p.heads, floats, [&](Index head, float* scratch) {
      const Index query = head * p.queries * p.head_dim, key = head * p.keys * p.head_dim;
      executor_.kernels.attend_backward(
          {.q = p.q + query,
           .k = p.k + key,
           .v = p.v + key,
           .stride = p.head_dim,
           .queries = p.queries,
           .keys = p.keys,
           .head_dim = p.head_dim,
           .scale = p.scale,
           .causal = p.causal,
           .mask = p.mask ? p.mask + p.mask_index[head] * p.mask_rows * p.keys : nullptr,
           .mask_stride = p.mask_rows == 1 ? 0 : p.keys},
          d_out + query, p.head_dim, d_q + query, d_k + key, d_v + key, scratch);
    });
  }

  void embedding_backward(const float* d_out, std::span<const Token> ids, Index vocab_size,
                          Index columns, float* d_table) override {
    std::fill_n(d_table, vocab_size * columns, 0.f);
    sums_.add_to_table({d_out, std::ssize(ids), columns}, columns, ids, d_table);
  }

  void dropout(const float* x, Index rows, Index columns, double rate, std::uint64_t seed,
               float* out) override {
    require(rate >= 0 && rate < 1, "dropout is not in [0, 1)");
    executor_.for_rows(rows, columns, [&](Index row) {
      executor_.kernels.dropout(x + row * columns, columns, std::uint32_t(mix(scramble(seed), row)),
                                dropout_rate(rate), out + row * columns);
    });
  }

  double sum_of_squares(const float* x, Index count) override {
    auto* read_only = const_cast<float*>(x);
    const Parameter whole{read_only, 1, count, read_only, read_only, read_only};
    return gradient_squares(executor_, {&whole, 1});
  }

  void adamw(const Parameter& parameter, const AdamWStep& step) override {
    update(executor_, {&parameter, 1}, step);
  }

 private:
  Executor executor_;
  ArrayProduct product_;
  CrossEntropy cross_entropy_;
  TokenSums sums_;
};

}  // namespace

std::unique_ptr<TrainingOps> make_training_ops(Executor& executor) {
  return std::make_unique<CpuTrainingOps>(executor.threads());
}

}  // namespace gptkern::cpu
