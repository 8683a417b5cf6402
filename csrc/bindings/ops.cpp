// gptkern.ops: the device's calls one at a time, each beside its backward twin.
#include <numeric>

#include "bindings/classes.h"
#include "bindings/operands.h"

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
    run_kernel(device, threads, kPlain, false,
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

using Value = py::handle;

// Some calls take this many rows at a time, so that working memory does not grow with them.
constexpr Index kRowsAtOnce = 1536;

Activation gelu_form(const Operands& given, Value approximate) {
  return given.choice<Activation>(
      "approximate", approximate,
      {{"tanh", Activation::gelu_tanh}, {"none", Activation::gelu_erf}});
}

DType precision(const Operands& given, Value dtype) {
  return given.choice<DType>("dtype", dtype,
                             {{"float32", DType::float32},
                              {"int16", DType::int16},
                              {"bfloat16", DType::bfloat16},
                              {"int8", DType::int8}});
}

void require_matrix(const Operands& given, const Named& a, const Named& b) {
  if (b.shape.size() == 2 && b.shape[0] == a.shape.back()) return;
  given.refuse(a, b, py::str("({}, N)").format(a.shape.back()));
}

Matrix one_row(const Matrix& x) { return host_matrix(static_cast<float*>(x.data), 1, x.size()); }

// The right side of a product: packed, or an array. A call runs where it was packed.
class RightSide {
 public:
  explicit RightSide(Value b) : value_(b) {
    if (!py::array::check_(b) && py::isinstance<BoundPacked>(b)) {
      packed = &b.cast<const BoundPacked&>();
    }
  }

  Operands operands(const char* kernel, Value threads, Value device) const {
    const py::object own =
        device.is_none() ? py::str(packed ? packed->device : "cpu") : py::object();
    Operands given(kernel, kPadded, threads, own ? Value(own) : device);
    if (packed && given.device() != packed->device) {
      throw py::value_error(
          py::str("{0}: device is {1!r} but b was packed for {2!r}; use pack(b, device={1!r})")
              .format(kernel, given.device(), packed->device));
    }
    return given;
  }

  Stack read(Operands& given) const {
    return packed ? Stack{{"b", {packed->rows, packed->columns}}, {}, {}}
                  : given.stack("b", value_, 0);
  }

  // `b` is what read() gave, and `offset` the place of one of its matrices.
  Shared<Linear> linear(Device& device, const Stack& b, Index offset = 0) const {
    if (packed) return packed->linear;
    const Matrix& x = b.first.stored;
    const MatrixView stored{static_cast<const std::byte*>(x.data) + offset * sizeof(float), x.rows,
                            x.columns, x.stride * Index{sizeof(float)}, sizeof(float)};
    return device.pack(b.first.transposed ? stored.transposed() : stored, DType::float32);
  }

  const BoundPacked* packed = nullptr;

 private:
  Value value_;
};

// The axes before the last two of a and b, broadcast together.
Axes batch_axes(const Operands& given, const Named& a, const Named& b) {
  Axes batch = first_axes(b.shape, -2), own = first_axes(a.shape, -2);
  const Axes left = own;
  if (batch.size() < own.size()) std::swap(batch, own);
  bool fits = b.shape.end()[-2] == a.shape.back();
  for (Index back = 1; back <= std::ssize(own); ++back) {
    Index& size = batch.end()[-back];
    const Index other = own.end()[-back];
    if (size == 1) size = other;
    fits &= other == 1 || other == size;
  }
  if (fits) return batch;
  given.refuse(a, b,
               py::str("(..., {}, N), with leading axes that broadcast to {}")
                   .format(a.shape.back(), as_tuple(left)));
}

py::object matmul(Value a_value, Value b_value, Value bias_value, Value activation, Value out,
                  Value threads, Value device) {
  const RightSide right(b_value);
  Operands given = right.operands("matmul", threads, device);
  const auto form = given.choice<Activation>("activation", activation,
                                             {{nullptr, Activation::none},
                                              {"gelu_tanh", Activation::gelu_tanh},
                                              {"gelu", Activation::gelu_erf}});
  const bool plain = !right.packed && given.device() == "cpu";
  const Stack b = right.read(given);
  const bool batched = b.shape.size() > 2;
  Stack a = given.stack("a", a_value, 1, !plain, !batched);
  if (!batched) require_matrix(given, a, b);
  Axes shape = batched ? batch_axes(given, a, b) : first_axes(a.shape, -1);
  const Axes batch = batched ? shape : Axes{};
  if (batched && a.shape.size() > 1) shape.push_back(a.first.rows());
  shape.push_back(b.shape.back());
  const Matrix bias = bias_value.is_none() ? Matrix{} : given.per_column("bias", bias_value, b);
  const Matrix y = given.only_result(out, shape);

  return given.run([&](KernelCall& call) {
    const auto left = broadcast_places(batch, a.shape, a.steps);
    const auto places = broadcast_places(batch, b.shape, b.steps);
    if (plain) {
      return call.device.matmul({.left = a.first,
                                 .right = b.first,
                                 .bias = bias,
                                 .activation = form,
                                 .left_places = left,
                                 .right_places = places},
                                y);
    }
    const Matrix added = call.in(bias);
    Matrix x = a.first.stored;
    for (Index i = 0; i < std::ssize(left); ++i) {
      x.data = static_cast<float*>(a.first.stored.data) + left[i];
      call.device.linear(call.in(x), *right.linear(call.device, b, places[i]), added, form,
                         call.out(y.some_rows(i * x.rows, x.rows)));
    }
  });
}

py::object matmul_backward(Value grad, Value a_value, Value b_value, Value dtype, Value out,
                           Value threads, Value device) {
  Operands given("matmul_backward", kTraining, threads, device);
  const DType type = precision(given, dtype);
  const Dense a = given.floats("a", a_value, 1);
  const Stack b = given.stack("b", b_value, 0);
  require_matrix(given, a, b);
  const Matrix d_y = given.like("grad", grad, a, with_axis(first_axes(a.shape, -1), b.shape[1]));
  given.expect_results(out, 3);
  const Matrix d_x = given.result(a.shape), d_w = given.result(b.shape);
  const Matrix d_bias = given.result({b.shape[1]}), x = a.matrix;
  return given.run([&](KernelCall& call) {
    // float32 packs no more than a piece of either side.
    const Index step = type == DType::float32 ? x.rows + 1 : kRowsAtOnce;
    for (Index row = 0; row == 0 || row < x.rows; row += step) {
      const Index count = std::min(step, x.rows - row);
      const Matrix some = d_y.some_rows(row, count);
      call.device.sum_rows(some, {d_bias, row > 0});
      call.device.matmul({transposed(x.some_rows(row, count)), some, type, Equalise::by_both},
                         {d_w, row > 0});
      call.device.matmul({some, transposed(b.first), type, Equalise::by_both},
                         d_x.some_rows(row, count));
    }
  });
}

py::object linear_cross_entropy(Value x_value, Value b_value, Value targets, Value out,
                                Value threads, Value device) {
  const RightSide right(b_value);
  Operands given = right.operands("linear_cross_entropy", threads, device);
  const Dense x = given.floats("x", x_value, 1);
  const Stack b = right.read(given);
  require_matrix(given, x, b);
  const auto ids = given.ids_per_row("targets", targets, b.shape[1], x);
  auto* const losses = static_cast<float*>(given.only_result(out, first_axes(x.shape, -1)).data);
  return given.run([&](KernelCall& call) {
    if (!right.packed && given.device() == "cpu") {
      return call.device.cross_entropy({.x = x.matrix,
                                        .weight = b.first.stored,
                                        .targets = ids.data(),
                                        .losses = losses,
                                        .by_columns = !b.first.transposed,
                                        .as_scored = true});
    }
    const Shared<Linear> head = right.linear(call.device, b);
    for (Index row = 0; row < x.matrix.rows; row += kRowsAtOnce) {
      const Index count = std::min(kRowsAtOnce, x.matrix.rows - row);
      std::vector<int> each_row(count);
      std::iota(each_row.begin(), each_row.end(), 0);
      std::vector<TokenScore> scores(count);
      call.device.score({call.in(x.matrix.some_rows(row, count))}, *head, each_row, &ids[row],
                        nullptr, scores.data());
      std::ranges::transform(scores, losses + row, std::negate{}, &TokenScore::logprob);
    }
  });
}

py::object linear_cross_entropy_backward(Value grad, Value x_value, Value b_value, Value targets,
                                         Value dtype, Value out, Value threads, Value device) {
  Operands given("linear_cross_entropy_backward", kTraining, threads, device);
  const DType type = precision(given, dtype);
  const Dense x = given.floats("x", x_value, 1);
  const Stack b = given.stack("b", b_value, 0);
  require_matrix(given, x, b);
  const auto ids = given.ids_per_row("targets", targets, b.shape[1], x);
  const Named rows{"targets", first_axes(x.shape, -1)};
  const std::vector<float> shares = given.one_or_each("grad", grad, rows);
  given.expect_results(out, 3);
  CrossEntropyProblem p{.x = x.matrix,
                        .weight = b.first.stored,
                        .dtype = type,
                        .targets = ids.data(),
                        .losses = static_cast<float*>(given.result(rows.shape).data),
                        .d_losses = shares.data(),
                        .d_x = given.result(x.shape)};
  // Short types need a row for each output, as a head has.
  p.by_columns = !b.first.transposed && type == DType::float32;
  p.d_weight = p.by_columns ? given.result(b.shape) : given.transposed_result(b.shape);
  return given.run([&](KernelCall& call) {
    Buffer table;
    if (!b.first.transposed && !p.by_columns) {
      p.weight = call.device.reserve(table, b.shape[1], b.shape[0], DType::float32);
      call.device.copy(transposed(b.first), p.weight);
    }
    ids.empty() ? call.device.clear(p.d_weight.matrix) : call.device.cross_entropy(p);
  });
}

// The fused form if it `adds` the residual.
py::object layer_norm(bool adds, Value x_value, Value residual, Value scale, Value shift,
                      Value eps_value, Value out, Value threads, Value device) {
  Operands given(adds ? "add_layer_norm" : "layer_norm", kPadded, threads, device);
  const auto eps = static_cast<float>(given.number("eps", eps_value, 0));
  const Dense x = given.floats("x", x_value, 1);
  const Matrix added = adds ? given.like("residual", residual, x) : Matrix{};
  const Matrix scales = given.per_column("scale", scale, x);
  const Matrix shifts = given.per_column("shift", shift, x);
  given.expect_results(out, adds ? 2 : 1);
  const Matrix y = given.result(x.shape), total = adds ? given.result(x.shape) : Matrix{};
  return given.run([&](KernelCall& call) {
    call.device.layer_norm(call.in(x.matrix), call.in(added),
                           {call.in(scales), call.in(shifts), eps}, call.out(y), call.out(total));
  });
}

py::object layer_norm_backward(Value grad, Value x_value, Value scale, Value eps_value, Value out,
                               Value threads, Value device) {
  Operands given("layer_norm_backward", kTraining, threads, device);
  const auto eps = static_cast<float>(given.number("eps", eps_value, 0));
  const Dense x = given.floats("x", x_value, 1);
  const Matrix d_y = given.like("grad", grad, x), scales = given.per_column("scale", scale, x);
  given.expect_results(out, 3);
  const Matrix d_x = given.result(x.shape, d_y);
  const Matrix d_scale = given.result({scales.columns}), d_shift = given.result({scales.columns});
  return given.run([&](KernelCall& call) {
    call.device.layer_norm_backward(d_y, x.matrix, {scales, {}, eps}, d_x, d_scale, d_shift);
  });
}

py::object gelu(Value x_value, Value approximate, Value out, Value threads, Value device) {
  Operands given("gelu", kPlain, threads, device);
  const Activation form = gelu_form(given, approximate);
  const Dense x = given.floats("x", x_value);
  const Matrix y = given.only_result(out, x.shape, x.matrix);
  return given.run([&](KernelCall& call) {
    call.device.gelu(call.in(one_row(x.matrix)), form, call.out(one_row(y)));
  });
}

py::object gelu_backward(Value grad, Value x_value, Value approximate, Value out, Value threads,
                         Value device) {
  Operands given("gelu_backward", kTraining, threads, device);
  const Activation form = gelu_form(given, approximate);
  const Dense x = given.floats("x", x_value);
  const Matrix d_y = given.like("grad", grad, x), d_x = given.only_result(out, x.shape, d_y);
  return given.run([&](KernelCall& call) {
    call.device.gelu_backward(one_row(d_y), one_row(x.matrix), form, one_row(d_x));
  });
}

py::object softmax(Value x_value, Value out, Value threads, Value device) {
  Operands given("softmax", kPlain, threads, device);
  const Dense x = given.floats("x", x_value, 1);
  const Matrix y = given.only_result(out, x.shape);
  return given.run([&](KernelCall& call) { call.device.softmax(call.in(x.matrix), call.out(y)); });
}

// Arrays of (..., tokens, head_dim), as sequences that have one head each.
class HeadArrays {
 public:
  HeadArrays(Operands& given, Value q_value, Value k_value, Value v, Value causal, Value mask,
             Value scale)
      : q(given.floats("q", q_value, 2)), k(given.floats("k", k_value, 2)) {
    const Index keys = k.shape.end()[-2], head_dim = q.shape.back();
    Axes wanted = q.shape;
    wanted.end()[-2] = keys;
    if (k.shape != wanted) given.refuse(q, k, as_tuple(wanted));
    host_ = {.q = q.matrix,
             .k = k.matrix,
             .v = given.like("v", v, k),
             .heads = 1,
             .sequences = {},
             .scale = static_cast<float>(scale.is_none()
                                             ? 1 / std::sqrt(double(std::max<Index>(head_dim, 1)))
                                             : given.number("scale", scale)),
             .causal = given.flag("causal", causal)};
    if (mask.is_none()) return;
    const py::array stored = given.mask(mask, with_axis(first_axes(q.shape, -1), keys));
    mask_shape_.assign(stored.shape(), stored.shape() + stored.ndim());
    host_.mask_rows = mask_shape_.end()[-2];
    host_.masks = std::span(static_cast<const bool*>(stored.data()), stored.size());
  }

  // Valid while this lives.
  AttentionProblem problem(KernelCall& call) {
    Axes steps(mask_shape_.size(), 1);  // in whole masks
    for (Index axis = std::ssize(steps) - 3; axis > 0; --axis) {
      steps[axis - 1] = steps[axis] * mask_shape_[axis];
    }
    const Index queries = q.shape.end()[-2], keys = k.shape.end()[-2];
    for (const Index mask : broadcast_places(first_axes(q.shape, -2), mask_shape_, steps)) {
      const Index head = std::ssize(sequences_);
      sequences_.push_back({head * queries, queries, head * keys, keys, head * queries, mask});
    }
    AttentionProblem p = host_;
    p.sequences = sequences_;
    for (Matrix* x : {&p.q, &p.k, &p.v}) *x = call.in(*x);
    return p;
  }

  const Dense q, k;

 private:
  AttentionProblem host_{};
  Axes mask_shape_;
  std::vector<AttentionRows> sequences_;
};

py::object attention(Value q, Value k, Value v, Value causal, Value mask, Value scale, Value out,
                     Value threads, Value device) {
  Operands given("attention", kPlain, threads, device);
  HeadArrays heads(given, q, k, v, causal, mask, scale);
  const Matrix y = given.only_result(out, heads.q.shape);
  return given.run(
      [&](KernelCall& call) { call.device.attention(heads.problem(call), call.out(y)); });
}

py::object attention_backward(Value grad, Value q, Value k, Value v, Value causal, Value mask,
                              Value scale, Value out, Value threads, Value device) {
  Operands given("attention_backward", kTraining, threads, device);
  HeadArrays heads(given, q, k, v, causal, mask, scale);
  const Matrix d_y = given.like("grad", grad, heads.q);
  given.expect_results(out, 3);
  const Matrix d_q = given.result(heads.q.shape), d_k = given.result(heads.k.shape);
  const Matrix d_v = given.result(heads.k.shape);
  return given.run([&](KernelCall& call) {
    call.device.attention_backward(heads.problem(call), d_y, d_q, d_k, d_v);
  });
}

py::object embedding_backward(Value grad, Value ids, Value vocab_size, Value out, Value threads,
                              Value device) {
  Operands given("embedding_backward", kTraining, threads, device);
  const auto size = Index(given.integer("vocab_size", vocab_size, 0, INT32_MAX));
  const Dense d_y = given.floats("grad", grad, 1);
  const auto rows = given.ids_per_row("ids", ids, size, d_y);
  const Matrix d_table = given.only_result(out, {size, d_y.matrix.columns});
  return given.run(
      [&](KernelCall& call) { call.device.gather_backward(d_y.matrix, rows, d_table); });
}

py::object dropout(Value x_value, Value rate_value, Value seed_value, Value out, Value threads,
                   Value device) {
  Operands given("dropout", kTraining, threads, device);
  const double rate = given.fraction("rate", rate_value);
  const std::uint64_t seed = given.integer("seed", seed_value, 0, UINT64_MAX);
  const Dense x = given.floats("x", x_value, 1);
  const Matrix y = given.only_result(out, x.shape, x.matrix);
  return given.run([&](KernelCall& call) {
    std::vector<std::uint64_t> keys(y.rows);
    for (Index row = 0; row < y.rows; ++row) keys[row] = mix(scramble(seed), row);
    call.device.dropout(x.matrix, {rate, keys}, y);
  });
}

double sum_of_squares(Value x_value, Value threads, Value device) {
  Operands given("sum_of_squares", kTraining, threads, device);
  const Matrix x = one_row(given.floats("x", x_value).matrix);
  double sum = 0;
  given.run([&](KernelCall& call) { sum = call.device.sum_of_squares({&x, 1}); });
  return sum;
}

py::object adamw(Value weights, Value grad, Value first, Value second, Value step, Value lr,
                 Value betas, Value eps, Value weight_decay, Value out, Value threads,
                 Value device) {
  Operands given("adamw", kTraining, threads, device);
  const auto count = Index(given.integer("step", step, 1, INT64_MAX));
  const auto [beta1, beta2] = given.betas(betas);
  const AdamWStep numbers =
      adamw_step({given.number("lr", lr, 0), beta1, beta2, given.number("eps", eps, FLT_MIN),
                  given.number("weight_decay", weight_decay, 0)},
                 count, 1);
  const Dense values = given.floats("weights", weights);
  const Matrix gradient = given.like("grad", grad, values);
  const Matrix before[] = {values.matrix, given.like("first", first, values),
                           given.like("second", second, values)};
  given.expect_results(out, 3);
  Matrix after[3];
  for (int i = 0; i < 3; ++i) after[i] = given.result(values.shape, before[i]);
  return given.run([&](KernelCall& call) {
    for (int i = 0; i < 3; ++i) {
      if (after[i].data != before[i].data) call.device.copy(before[i], after[i]);
    }
    const Parameter p{after[0], gradient, after[1], after[2], true};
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
  module.def("matmul", matmul);
  module.def("matmul_backward", matmul_backward);
  module.def("linear_cross_entropy", linear_cross_entropy);
  module.def("linear_cross_entropy_backward", linear_cross_entropy_backward);
  module.def("layer_norm", layer_norm);
  module.def("layer_norm_backward", layer_norm_backward);
  module.def("gelu", gelu);
  module.def("gelu_backward", gelu_backward);
  module.def("softmax", softmax);
  module.def("attention", attention);
  module.def("attention_backward", attention_backward);
  module.def("embedding_backward", embedding_backward);
  module.def("dropout", dropout);
  module.def("sum_of_squares", sum_of_squares);
  module.def("adamw", adamw);
}

}  // namespace gptkern::bindings
