// gptkern.ops: the device's calls one at a time, each beside its backward twin.
//
// An array without columns may have any number of rows, so each call returns early if it has no
// values to write.
#include "bindings/ops.h"

#include <numeric>

#include "bindings/classes.h"
#include "core/training/linear.h"

namespace gptkern::bindings {
namespace {

struct BoundPacked {
  BoundPacked(const Strided& b, const std::string& dtype_name, const std::string& device_name,
              int threads)
      : dtype(dtype_name), device(device_name) {
    require(b.ndim() == 2, "a matrix does not have two axes");
    const MatrixView view = view_of(b);
    rows = view.rows;
    columns = view.columns;
    run_kernel(device, threads, kPlain,
               [&](KernelCall& call) { linear = call.device.pack(view, dtype_named(dtype)); });
  }

  std::string dtype, device;
  Index rows, columns;
  Shared<Linear> linear;
};

}  // namespace
}  // namespace gptkern::bindings

template <>
class pybind11::detail::type_caster<gptkern::bindings::BoundPacked>
    : public gptkern::bindings::ConstructedOnly<gptkern::bindings::BoundPacked> {};

namespace gptkern::bindings {
namespace {

using Floats = Array<float>;

// Some calls take this many rows at a time, so that working memory does not grow with them.
constexpr Index kRowsAtOnce = 1536;

std::vector<Token> ids_below(const Array<Token>& given, Index end) {
  std::vector<Token> ids = copied(given);
  require(std::ranges::all_of(ids, [&](Token id) { return id >= 0 && id < end; }),
          "an id is outside the matrix");
  return ids;
}

void matmul(const Floats& a, const BoundPacked& b, const std::optional<Floats>& bias,
            const std::string& activation, Floats& out, int threads) {
  const Index rows = a.shape(0);
  const Matrix x = input_matrix(a, {rows, b.rows}), y = output_matrix(out, {rows, b.columns});
  const Matrix added = bias ? input_matrix(*bias, {b.columns}) : Matrix{};
  const Activation form = activation_named(activation);
  run_kernel(b.device, threads, kPadded, [&](KernelCall& call) {
    if (y.size() > 0) call.device.linear(call.in(x), *b.linear, call.in(added), form, call.out(y));
  });
}

void matmul_backward(const Floats& grad, const Floats& a, const Floats& b, const std::string& dtype,
                     Floats& grad_a, Floats& grad_b, Floats& grad_bias, const std::string& device,
                     int threads) {
  const Index rows = a.shape(0), depth = a.shape(1), columns = b.shape(1);
  const Matrix x = input_matrix(a, {rows, depth}), d_x = output_matrix(grad_a, {rows, depth});
  const Matrix w = input_matrix(b, {depth, columns}), d_w = output_matrix(grad_b, {depth, columns});
  const Matrix d_y = input_matrix(grad, {rows, columns});
  const Matrix d_bias = output_matrix(grad_bias, {columns});
  const DType type = dtype_named(dtype);
  run_kernel(device, threads, kTraining, [&](KernelCall& call) {
    if (depth + columns == 0) return;
    TrainableLinear linear;
    linear.weight = {.values = call.in(w), .gradient = call.out(d_w)};
    linear.bias = {.gradient = call.out(d_bias)};
    LinearProducts products(call.device);
    for (Index row = 0; row == 0 || row < rows; row += kRowsAtOnce) {
      const Index count = std::min(kRowsAtOnce, rows - row);
      products.backward(call.in(d_y.some_rows(row, count)), call.in(x.some_rows(row, count)),
                        linear, type, call.out(d_x.some_rows(row, count)), row > 0);
    }
  });
}

void linear_cross_entropy(const Floats& x, const BoundPacked& b, const Array<Token>& targets,
                          Floats& out, int threads) {
  const auto ids = ids_below(targets, b.columns);
  const Matrix all = input_matrix(x, {std::ssize(ids), b.rows});
  float* losses = output(out, {all.rows});
  run_kernel(b.device, threads, kPadded, [&](KernelCall& call) {
    for (Index row = 0; row < all.rows; row += kRowsAtOnce) {
      const Index count = std::min(kRowsAtOnce, all.rows - row);
      std::vector<int> each_row(count);
      std::iota(each_row.begin(), each_row.end(), 0);
      std::vector<TokenScore> scores(count);
      call.device.score({call.in(all.some_rows(row, count))}, *b.linear, each_row, &ids[row],
                        nullptr, scores.data());
      std::ranges::transform(scores, losses + row, std::negate{}, &TokenScore::logprob);
    }
  });
}

void linear_cross_entropy_backward(const Floats& x, const Floats& w, const Array<Token>& targets,
                                   const Floats& grad, const std::string& dtype, Floats& losses,
                                   Floats& grad_x, Floats& grad_w, const std::string& device,
                                   int threads) {
  const Index columns = w.shape(0), depth = w.shape(1);
  const auto ids = ids_below(targets, columns);
  const Index rows = std::ssize(ids);
  CrossEntropyProblem p{.x = input_matrix(x, {rows, depth}),
                        .weight = input_matrix(w, {columns, depth}),
                        .dtype = dtype_named(dtype),
                        .targets = ids.data(),
                        .losses = output(losses, {rows}),
                        .d_losses = input(grad, {rows}),
                        .d_x = output_matrix(grad_x, {rows, depth}),
                        .d_weight = output_matrix(grad_w, {columns, depth})};
  run_kernel(device, threads, kTraining, [&](KernelCall& call) {
    if (rows + p.weight.size() == 0) return;
    p.x = call.in(p.x);
    p.weight = call.in(p.weight);
    p.d_x = call.out(p.d_x);
    p.d_weight = call.out(p.d_weight.matrix);
    rows == 0 ? call.device.clear(p.d_weight.matrix) : call.device.cross_entropy(p);
  });
}

void layer_norm(const Floats& x, const std::optional<Floats>& residual, const Floats& scale,
                const Floats& shift, float eps, Floats& out, std::optional<Floats>& total,
                const std::string& device, int threads) {
  require(residual.has_value() == total.has_value(), "a residual and a total go together");
  const Index rows = x.shape(0), columns = x.shape(1);
  const Matrix in = input_matrix(x, {rows, columns}), y = output_matrix(out, {rows, columns});
  const Matrix added = residual ? input_matrix(*residual, {rows, columns}) : Matrix{};
  const Matrix sum = total ? output_matrix(*total, {rows, columns}) : Matrix{};
  const Matrix scales = input_matrix(scale, {columns}), shifts = input_matrix(shift, {columns});
  run_kernel(device, threads, kPadded, [&](KernelCall& call) {
    if (y.size() == 0) return;
    call.device.layer_norm(call.in(in), call.in(added), {call.in(scales), call.in(shifts), eps},
                           call.out(y), call.out(sum));
  });
}

void layer_norm_backward(const Floats& grad, const Floats& x, const Floats& scale, float eps,
                         Floats& grad_x, Floats& grad_scale, Floats& grad_shift,
                         const std::string& device, int threads) {
  const Index rows = x.shape(0), columns = x.shape(1);
  const Matrix in = input_matrix(x, {rows, columns}), d_y = input_matrix(grad, {rows, columns});
  const Matrix scales = input_matrix(scale, {columns});
  const Matrix d_x = output_matrix(grad_x, {rows, columns});
  const Matrix d_scale = output_matrix(grad_scale, {columns});
  const Matrix d_shift = output_matrix(grad_shift, {columns});
  run_kernel(device, threads, kTraining, [&](KernelCall& call) {
    if (columns == 0) return;
    call.device.layer_norm_backward(call.in(d_y), call.in(in), {call.in(scales), {}, eps},
                                    call.out(d_x), call.out(d_scale), call.out(d_shift));
  });
}

void gelu(const Floats& x, const std::string& activation, Floats& out, const std::string& device,
          int threads) {
  const Matrix in = input_matrix(x, {x.size()}), y = output_matrix(out, {x.size()});
  const Activation form = activation_named(activation);
  run_kernel(device, threads, kPlain, [&](KernelCall& call) {
    if (y.size() > 0) call.device.gelu(call.in(in), form, call.out(y));
  });
}

void gelu_backward(const Floats& grad, const Floats& x, const std::string& activation, Floats& out,
                   const std::string& device, int threads) {
  const Matrix in = input_matrix(x, {x.size()}), d_y = input_matrix(grad, {x.size()});
  const Matrix d_x = output_matrix(out, {x.size()});
  const Activation form = activation_named(activation);
  require(form != Activation::none, "GELU needs a form");
  run_kernel(device, threads, kTraining, [&](KernelCall& call) {
    if (d_x.size() > 0) call.device.gelu_backward(call.in(d_y), call.in(in), form, call.out(d_x));
  });
}

void softmax(const Floats& x, Floats& out, const std::string& device, int threads) {
  const Index rows = x.shape(0), columns = x.shape(1);
  const Matrix in = input_matrix(x, {rows, columns}), y = output_matrix(out, {rows, columns});
  run_kernel(device, threads, kPlain, [&](KernelCall& call) {
    if (y.size() > 0) call.device.softmax(call.in(in), call.out(y));
  });
}

// Arrays of (heads, tokens, head_dim), as sequences that have one head each.
class HeadArrays {
 public:
  HeadArrays(const Floats& q, const Floats& k, const Floats& v, bool causal,
             const std::optional<Array<bool>>& mask, const std::optional<Array<Index>>& mask_index,
             float scale)
      : heads_(q.shape(0)), queries_(q.shape(1)), keys_(k.shape(1)), head_dim_(q.shape(2)) {
    host_ = {.q = input_matrix(q, {heads_, queries_, head_dim_}),
             .k = input_matrix(k, {heads_, keys_, head_dim_}),
             .v = input_matrix(v, {heads_, keys_, head_dim_}),
             .heads = 1,
             .sequences = {},
             .scale = scale,
             .causal = causal};
    if (!mask) return;
    const Index masks = mask->shape(0);
    host_.mask_rows = mask->shape(1) == 1 ? 1 : queries_;
    host_.masks = std::span(input(*mask, {masks, host_.mask_rows, keys_}), mask->size());
    if (mask_index) mask_index_ = copied(*mask_index);
    require(std::ssize(mask_index_) == heads_ &&
                std::ranges::all_of(mask_index_, [&](Index i) { return i >= 0 && i < masks; }),
            "mask_index does not name a mask for each head");
  }

  Matrix input_like_q(const Floats& x) const {
    return input_matrix(x, {heads_, queries_, head_dim_});
  }
  Matrix output_like_q(Floats& x) const { return output_matrix(x, {heads_, queries_, head_dim_}); }
  Matrix output_like_k(Floats& x) const { return output_matrix(x, {heads_, keys_, head_dim_}); }

  // Valid while this lives.
  AttentionProblem problem(KernelCall& call) {
    for (Index head = 0; head < heads_; ++head) {
      sequences_.push_back({head * queries_, queries_, head * keys_, keys_, head * queries_,
                            mask_index_.empty() ? 0 : mask_index_[head]});
    }
    AttentionProblem p = host_;
    p.sequences = sequences_;
    for (Matrix* x : {&p.q, &p.k, &p.v}) *x = call.in(*x);
    return p;
  }

 private:
  Index heads_, queries_, keys_, head_dim_;
  AttentionProblem host_{};
  std::vector<Index> mask_index_;
  std::vector<AttentionRows> sequences_;
};

void attention(const Floats& q, const Floats& k, const Floats& v, bool causal,
               const std::optional<Array<bool>>& mask,
               const std::optional<Array<Index>>& mask_index, float scale, Floats& out,
               const std::string& device, int threads) {
  HeadArrays heads(q, k, v, causal, mask, mask_index, scale);
  const Matrix y = heads.output_like_q(out);
  run_kernel(device, threads, kPlain, [&](KernelCall& call) {
    if (y.size() > 0) call.device.attention(heads.problem(call), call.out(y));
  });
}

void attention_backward(const Floats& grad, const Floats& q, const Floats& k, const Floats& v,
                        bool causal, const std::optional<Array<bool>>& mask,
                        const std::optional<Array<Index>>& mask_index, float scale, Floats& grad_q,
                        Floats& grad_k, Floats& grad_v, const std::string& device, int threads) {
  HeadArrays heads(q, k, v, causal, mask, mask_index, scale);
  const Matrix d_y = heads.input_like_q(grad), d_q = heads.output_like_q(grad_q);
  const Matrix d_k = heads.output_like_k(grad_k), d_v = heads.output_like_k(grad_v);
  run_kernel(device, threads, kTraining, [&](KernelCall& call) {
    if (d_q.size() + d_k.size() == 0) return;
    call.device.attention_backward(heads.problem(call), call.in(d_y), call.out(d_q), call.out(d_k),
                                   call.out(d_v));
  });
}

void embedding_backward(const Floats& grad, const Array<Token>& ids, Floats& grad_table,
                        const std::string& device, int threads) {
  const Matrix d_table = output_matrix(grad_table, {grad_table.shape(0), grad_table.shape(1)});
  const auto rows = ids_below(ids, d_table.rows);
  const Matrix d_y = input_matrix(grad, {std::ssize(rows), d_table.columns});
  run_kernel(device, threads, kTraining, [&](KernelCall& call) {
    if (d_table.size() > 0) call.device.gather_backward(call.in(d_y), rows, call.out(d_table));
  });
}

void dropout(const Floats& x, double rate, std::uint64_t seed, Floats& out,
             const std::string& device, int threads) {
  require(rate >= 0 && rate < 1, "dropout is not in [0, 1)");
  const Index rows = x.shape(0), columns = x.shape(1);
  const Matrix in = input_matrix(x, {rows, columns}), y = output_matrix(out, {rows, columns});
  run_kernel(device, threads, kTraining, [&](KernelCall& call) {
    if (y.size() == 0) return;
    std::vector<std::uint64_t> keys(rows);
    for (Index row = 0; row < rows; ++row) keys[row] = mix(scramble(seed), row);
    call.device.dropout(call.in(in), {rate, keys}, call.out(y));
  });
}

double sum_of_squares(const Floats& x, const std::string& device, int threads) {
  const Matrix values = input_matrix(x, {x.size()});
  double sum = 0;
  run_kernel(device, threads, kTraining,
             [&](KernelCall& call) { sum = call.device.sum_of_squares({{call.in(values)}}); });
  return sum;
}

void adamw(Floats& values, const Floats& grad, Floats& first, Floats& second, Index step, double lr,
           double beta1, double beta2, double eps, double weight_decay, const std::string& device,
           int threads) {
  const Index count = values.size();
  const Parameter host{output_matrix(values, {count}), input_matrix(grad, {count}),
                       output_matrix(first, {count}), output_matrix(second, {count})};
  const AdamWStep numbers = adamw_step({lr, beta1, beta2, eps, weight_decay}, step, 1);
  run_kernel(device, threads, kTraining, [&](KernelCall& call) {
    const Parameter p{call.in_out(host.values), call.in(host.gradient),
                      call.in_out(host.first_moment), call.in_out(host.second_moment), true};
    call.device.adamw({&p, 1}, numbers);
  });
}

}  // namespace

void bind_ops(py::module_& module) {
  using namespace py::literals;
  bind_class<BoundPacked>(module, "Packed",
                          "a packed matrix cannot be copied or pickled; pack it again")
      .def(py::init<const Strided&, const std::string&, const std::string&, int>(), array("b"),
           py::kw_only(), "dtype"_a, "device"_a, "threads"_a)
      .def_property_readonly("shape",
                             [](const BoundPacked& b) { return std::pair(b.rows, b.columns); })
      .def_readonly("dtype", &BoundPacked::dtype)
      .def_readonly("device", &BoundPacked::device);
  // These two run where their matrix was packed.
  module.def("matmul", matmul, array("a"), "b"_a, array("bias"), "activation"_a, array("out"),
             py::kw_only(), "threads"_a);
  module.def("linear_cross_entropy", linear_cross_entropy, array("x"), "b"_a, array("targets"),
             array("out"), py::kw_only(), "threads"_a);

  const auto define = [&](const char* name, auto function, const auto&... arguments) {
    module.def(name, function, arguments..., py::kw_only(), "device"_a, "threads"_a);
  };
  define("matmul_backward", matmul_backward, array("grad"), array("a"), array("b"), "dtype"_a,
         array("grad_a"), array("grad_b"), array("grad_bias"));
  define("linear_cross_entropy_backward", linear_cross_entropy_backward, array("x"), array("w"),
         array("targets"), array("grad"), "dtype"_a, array("losses"), array("grad_x"),
         array("grad_w"));
  define("layer_norm", layer_norm, array("x"), array("residual"), array("scale"), array("shift"),
         "eps"_a, array("out"), array("total"));
  define("layer_norm_backward", layer_norm_backward, array("grad"), array("x"), array("scale"),
         "eps"_a, array("grad_x"), array("grad_scale"), array("grad_shift"));
  define("gelu", gelu, array("x"), "activation"_a, array("out"));
  define("gelu_backward", gelu_backward, array("grad"), array("x"), "activation"_a, array("out"));
  define("softmax", softmax, array("x"), array("out"));
  define("attention", attention, array("q"), array("k"), array("v"), "causal"_a, array("mask"),
         array("mask_index"), "scale"_a, array("out"));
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
