// The training kernels one at a time.
#include "core/training_ops.h"

#include "bindings/ops.h"

namespace gptkern::bindings {
namespace {

template <class Call>
void with_training_ops(int threads, const Call& call) {
  with_ops("cpu", threads, [&](Ops& ops) { call(ops.training()); });
}

std::vector<Token> ids_below(const Array<Token>& given, Index end) {
  std::vector<Token> ids = copied(given);
  require(std::ranges::all_of(ids, [&](Token id) { return id >= 0 && id < end; }),
          "an id is not a row of the matrix");
  return ids;
}

void matmul_backward(const Array<float>& grad, const Array<float>& a, const Array<float>& b,
                     const std::string& dtype, Array<float>& grad_a, Array<float>& grad_b,
                     Array<float>& grad_bias, int threads) {
  const Index rows = a.shape(0), depth = a.shape(1), columns = b.shape(1);
  const ProductProblem p{input(a, {rows, depth}),
                         input(b, {depth, columns}),
                         depth + columns == 0 ? 0 : rows,
                         depth,
                         columns,
                         dtype_named(dtype)};
  const float* d_out = input(grad, {rows, columns});
  float* d_a = output(grad_a, {rows, depth});
  float* d_b = output(grad_b, {depth, columns});
  float* d_bias = output(grad_bias, {columns});
  with_training_ops(threads,
                    [&](TrainingOps& ops) { ops.matmul_backward(p, d_out, d_a, d_b, d_bias); });
}

void linear_cross_entropy_backward(const Array<float>& x, const Array<float>& w,
                                   const Array<Token>& targets, const Array<float>& grad,
                                   const std::string& dtype, Array<float>& losses,
                                   Array<float>& grad_x, Array<float>& grad_w, int threads) {
  const Index columns = w.shape(0), depth = w.shape(1);
  const auto ids = ids_below(targets, columns);
  const Index rows = std::ssize(ids);
  const ProductProblem p{input(x, {rows, depth}), input(w, {columns, depth}), rows, depth, columns,
                         dtype_named(dtype)};
  const float* d_losses = input(grad, {rows});
  float* values = output(losses, {rows});
  float* d_x = output(grad_x, {rows, depth});
  float* d_w = output(grad_w, {columns, depth});
  with_training_ops(threads, [&](TrainingOps& ops) {
    ops.linear_cross_entropy_backward(p, ids.data(), d_losses, values, d_x, d_w);
  });
}

void layer_norm_backward(const Array<float>& grad, const Array<float>& x, const Array<float>& scale,
                         float eps, Array<float>& grad_x, Array<float>& grad_scale,
                         Array<float>& grad_shift, int threads) {
  const Index rows = x.shape(0), columns = x.shape(1);
  const float* d_out = input(grad, {rows, columns});
  const float* in = input(x, {rows, columns});
  const NormView norm{input(scale, {columns}), nullptr, eps};
  float* d_x = output(grad_x, {rows, columns});
  float* d_scale = output(grad_scale, {columns});
  float* d_shift = output(grad_shift, {columns});
  with_training_ops(threads, [&](TrainingOps& ops) {
    ops.layer_norm_backward(d_out, in, rows, columns, norm, d_x, d_scale, d_shift);
  });
}

void gelu_backward(const Array<float>& grad, const Array<float>& x, const std::string& activation,
                   Array<float>& out, int threads) {
  const Index count = x.size();
  const Activation form = activation_named(activation);
  require(form != Activation::none, "GELU needs a form");
  const float* d_out = input(grad, {count});
  const float* in = input(x, {count});
  float* d_x = output(out, {count});
  with_training_ops(threads,
                    [&](TrainingOps& ops) { ops.gelu_backward(d_out, in, count, form, d_x); });
}

void attention_backward(const Array<float>& grad, const Array<float>& q, const Array<float>& k,
                        const Array<float>& v, bool causal, const std::optional<Array<bool>>& mask,
                        const std::optional<Array<Index>>& mask_index, float scale,
                        Array<float>& grad_q, Array<float>& grad_k, Array<float>& grad_v,
                        int threads) {
  std::vector<Index> chosen;
  const AttentionProblem p = attention_problem(q, k, v, causal, mask, mask_index, scale, chosen);
  const float* d_out = input(grad, {p.heads, p.queries, p.head_dim});
  float* d_q = output(grad_q, {p.heads, p.queries, p.head_dim});
  float* d_k = output(grad_k, {p.heads, p.keys, p.head_dim});
  float* d_v = output(grad_v, {p.heads, p.keys, p.head_dim});
  with_training_ops(threads,
                    [&](TrainingOps& ops) { ops.attention_backward(p, d_out, d_q, d_k, d_v); });
}

void embedding_backward(const Array<float>& grad, const Array<Token>& ids, Array<float>& grad_table,
                        int threads) {
  const Index vocab_size = grad_table.shape(0), columns = grad_table.shape(1);
  const auto rows = ids_below(ids, vocab_size);
  const float* d_out = input(grad, {std::ssize(rows), columns});
  float* d_table = output(grad_table, {vocab_size, columns});
  with_training_ops(threads, [&](TrainingOps& ops) {
    ops.embedding_backward(d_out, rows, vocab_size, columns, d_table);
  });
}

void dropout(const Array<float>& x, double rate, std::uint64_t seed, Array<float>& out,
             int threads) {
  const Index rows = x.shape(0), columns = x.shape(1);
  const float* in = input(x, {rows, columns});
  float* values = output(out, {rows, columns});
  const Index filled = rows_to_fill(out);
  with_training_ops(
      threads, [&](TrainingOps& ops) { ops.dropout(in, filled, columns, rate, seed, values); });
}

double sum_of_squares(const Array<float>& x, int threads) {
  const Index count = x.size();
  const float* in = input(x, {count});
  double sum = 0;
  with_training_ops(threads, [&](TrainingOps& ops) { sum = ops.sum_of_squares(in, count); });
  return sum;
}

void adamw(Array<float>& values, const Array<float>& grad, Array<float>& first,
           Array<float>& second, Index step, double lr, double beta1, double beta2, double eps,
           double weight_decay, int threads) {
  const Index count = values.size();
  const Parameter parameter{output(values, {count}),
                            1,
                            count,
                            const_cast<float*>(input(grad, {count})),
                            output(first, {count}),
                            output(second, {count}),
                            true};
  const AdamWStep numbers = adamw_step({lr, beta1, beta2, eps, weight_decay}, step, 1);
  with_training_ops(threads, [&](TrainingOps& ops) { ops.adamw(parameter, numbers); });
}

}  // namespace

void bind_training_ops(py::module_& module) {
  using namespace py::literals;
  const auto define = [&](const char* name, auto function, const auto&... arguments) {
    module.def(name, function, arguments..., py::kw_only(), "threads"_a);
  };
  define("matmul_backward", matmul_backward, array("grad"), array("a"), array("b"), "dtype"_a,
         array("grad_a"), array("grad_b"), array("grad_bias"));
  define("linear_cross_entropy_backward", linear_cross_entropy_backward, array("x"), array("w"),
         array("targets"), array("grad"), "dtype"_a, array("losses"), array("grad_x"),
         array("grad_w"));
  define("layer_norm_backward", layer_norm_backward, array("grad"), array("x"), array("scale"),
         "eps"_a, array("grad_x"), array("grad_scale"), array("grad_shift"));
  define("gelu_backward", gelu_backward, array("grad"), array("x"), "activation"_a, array("out"));
  define("attention_backward", attention_backward, array("grad"), array("q"), array("k"),
         array("v"), "causal"_a, array("mask"), array("mask_index"), "scale"_a, array("grad_q"),
         array("grad_k"), array("grad_v"));
  define("embedding_backward", embedding_backward, array("grad"), array("ids"),
         array("grad_table"));
  define("dropout", dropout, array("x"), "rate"_a, "seed"_a, array("out"));
  define("sum_of_squares", sum_of_squares, array("x"));
  define("adamw", adamw, array("values"), array("grad"), array("first"), array("second"), "step"_a,
         "lr"_a, "beta1"_a, "beta2"_a, "eps"_a, "weight_decay"_a);
}

}  // namespace gptkern::bindings
