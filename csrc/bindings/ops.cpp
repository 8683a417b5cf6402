// The kernels one at a time.
#include "bindings/ops.h"

#include "bindings/classes.h"

namespace gptkern::bindings {
namespace {

struct Matrix {
  Matrix(const Strided& b, const std::string& dtype_name, const std::string& device_name,
         int threads)
      : dtype(dtype_name), device(device_name) {
    require(b.ndim() == 2, "a matrix does not have two axes");
    const MatrixView view = view_of(b);
    rows = view.rows;
    columns = view.columns;
    with_ops(device, threads, [&](Ops& ops) { packed = ops.pack(view, dtype_named(dtype)); });
  }

  std::string dtype, device;
  Index rows, columns;
  std::unique_ptr<Packed> packed;
};

}  // namespace
}  // namespace gptkern::bindings

template <>
class pybind11::detail::type_caster<gptkern::bindings::Matrix>
    : public gptkern::bindings::ConstructedOnly<gptkern::bindings::Matrix> {};

namespace gptkern::bindings {
namespace {

void matmul(const Array<float>& a, const Matrix& b, const std::optional<Array<float>>& bias,
            const std::string& activation, Array<float>& out, int threads) {
  const Index rows = a.shape(0);
  const float* in = input(a, {rows, b.rows});
  const float* added = input(bias, {b.columns});
  float* values = output(out, {rows, b.columns});
  const Index filled = rows_to_fill(out);
  with_ops(b.device, threads, [&](Ops& ops) {
    ops.matmul(in, filled, *b.packed, added, activation_named(activation), values);
  });
}

void linear_cross_entropy(const Array<float>& x, const Matrix& b, const Array<Token>& targets,
                          Array<float>& out, int threads) {
  const auto ids = copied(targets);
  const Index rows = std::ssize(ids);
  require(std::ranges::all_of(ids, [&](Token id) { return id >= 0 && id < b.columns; }),
          "a target is not a column of the matrix");
  const float* in = input(x, {rows, b.rows});
  float* values = output(out, {rows});
  with_ops(b.device, threads,
           [&](Ops& ops) { ops.linear_cross_entropy(in, rows, *b.packed, ids.data(), values); });
}

void layer_norm(const Array<float>& x, const std::optional<Array<float>>& residual,
                const Array<float>& scale, const Array<float>& shift, float eps, Array<float>& out,
                std::optional<Array<float>>& total, const std::string& device, int threads) {
  require(residual.has_value() == total.has_value(), "a residual and a total go together");
  const Index rows = x.shape(0), columns = x.shape(1);
  const float* in = input(x, {rows, columns});
  const float* added = input(residual, {rows, columns});
  const NormView norm{input(scale, {columns}), input(shift, {columns}), eps};
  float* values = output(out, {rows, columns});
  float* sums = total ? output(*total, {rows, columns}) : nullptr;
  const Index filled = rows_to_fill(out);
  with_ops(device, threads,
           [&](Ops& ops) { ops.layer_norm(in, added, filled, columns, norm, values, sums); });
}

void gelu(const Array<float>& x, const std::string& activation, Array<float>& out,
          const std::string& device, int threads) {
  const Index count = x.size();
  const float* in = input(x, {count});
  float* values = output(out, {count});
  with_ops(device, threads,
           [&](Ops& ops) { ops.gelu(in, count, activation_named(activation), values); });
}

void softmax(const Array<float>& x, Array<float>& out, const std::string& device, int threads) {
  const Index rows = x.shape(0), columns = x.shape(1);
  const float* in = input(x, {rows, columns});
  float* values = output(out, {rows, columns});
  const Index filled = rows_to_fill(out);
  with_ops(device, threads, [&](Ops& ops) { ops.softmax(in, filled, columns, values); });
}

void attention(const Array<float>& q, const Array<float>& k, const Array<float>& v, bool causal,
               const std::optional<Array<bool>>& mask,
               const std::optional<Array<Index>>& mask_index, float scale, Array<float>& out,
               const std::string& device, int threads) {
  std::vector<Index> chosen;
  const AttentionProblem p = attention_problem(q, k, v, causal, mask, mask_index, scale, chosen);
  float* values = output(out, {p.heads, p.queries, p.head_dim});
  with_ops(device, threads, [&](Ops& ops) { ops.attention(p, values); });
}

}  // namespace

void bind_ops(py::module_& module) {
  using namespace py::literals;
  bind_class<Matrix>(module, "Packed", "a packed matrix cannot be copied or pickled; pack it again")
      .def(py::init<const Strided&, const std::string&, const std::string&, int>(), array("b"),
           py::kw_only(), "dtype"_a, "device"_a, "threads"_a)
      .def_property_readonly("shape", [](const Matrix& m) { return std::pair(m.rows, m.columns); })
      .def_readonly("dtype", &Matrix::dtype)
      .def_readonly("device", &Matrix::device);

  module.def("matmul", matmul, array("a"), "b"_a, array("bias"), "activation"_a, array("out"),
             py::kw_only(), "threads"_a);
  module.def("linear_cross_entropy", linear_cross_entropy, array("x"), "b"_a, array("targets"),
             array("out"), py::kw_only(), "threads"_a);
  module.def("layer_norm", layer_norm, array("x"), array("residual"), array("scale"),
             array("shift"), "eps"_a, array("out"), array("total"), py::kw_only(), "device"_a,
             "threads"_a);
  module.def("gelu", gelu, array("x"), "activation"_a, array("out"), py::kw_only(), "device"_a,
             "threads"_a);
  module.def("softmax", softmax, array("x"), array("out"), py::kw_only(), "device"_a, "threads"_a);
  module.def("attention", attention, array("q"), array("k"), array("v"), "causal"_a, array("mask"),
             array("mask_index"), "scale"_a, array("out"), py::kw_only(), "device"_a, "threads"_a);
}

}  // namespace gptkern::bindings
