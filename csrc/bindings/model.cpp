// The model and its loops.
#include "core/model.h"

#include "bindings/arguments.h"
#include "bindings/classes.h"
#include "core/generation.h"
#include "core/scoring.h"
#include "cpu/device.h"

#ifdef GPTKERN_CUDA
#include "cuda/device.h"
#endif

namespace gptkern::bindings {

// Keeps its model alive. py::keep_alive would crash on a call whose arguments do not fit.
struct ModelOwner {
  py::object owner;
};
struct OwningGeneration : ModelOwner, Generation {
  template <class... Arguments>
  explicit OwningGeneration(Model& model, const Arguments&... arguments)
      : ModelOwner{py::cast(&model, py::return_value_policy::reference)},
        Generation(model, arguments...) {}
};

}  // namespace gptkern::bindings

template <>
class pybind11::detail::type_caster<gptkern::Model>
    : public gptkern::bindings::ConstructedOnly<gptkern::Model> {};
template <>
class pybind11::detail::type_caster<gptkern::bindings::OwningGeneration>
    : public gptkern::bindings::ConstructedOnly<gptkern::bindings::OwningGeneration> {};

namespace gptkern::bindings {
namespace {

Tensor fetch_tensor(const py::function& fetch, const std::string& name) {
  const py::gil_scoped_acquire gil;
  const py::object value = fetch(name);
  if (value.is_none()) return {};
  if (!py::isinstance<Strided>(value)) throw py::type_error(name + " is not a float32 array");
  const MatrixView view = view_of(py::reinterpret_borrow<Strided>(value));
  const auto release = [](PyObject* object) {
    const py::gil_scoped_acquire held;
    Py_DECREF(object);
  };
  return {view, std::shared_ptr<void>(value.inc_ref().ptr(), release)};
}

std::unique_ptr<Model> make_model(const py::function& fetch, Index vocab_size, Index context_length,
                                  Index emb_dim, Index n_heads, Index hidden_dim, float eps,
                                  const std::string& activation,
                                  const std::vector<float>& attention_scales,
                                  const std::string& dtype, const std::string& device,
                                  int threads) {
  const Shape shape{vocab_size,
                    context_length,
                    emb_dim,
                    n_heads,
                    hidden_dim,
                    eps,
                    activation_named(activation),
                    attention_scales};
  shape.check();
  const Released released;
  std::unique_ptr<Backend> backend;
  if (!is_cuda(device)) backend = cpu::make_backend(shape, dtype_named(dtype), threads);
#ifdef GPTKERN_CUDA
  if (is_cuda(device)) backend = cuda::make_backend(shape, dtype_named(dtype));
#endif
  return std::make_unique<Model>(shape, std::move(backend), [&](const std::string& name) {
    return fetch_tensor(fetch, name);
  });
}

void logits(Model& model, const Array<Token>& ids, const Array<Index>& lengths, Array<float>& out,
            bool last_only) {
  const auto tokens = copied(ids);
  const auto rows = split_rows(tokens, copied(lengths));
  float* values = output(out, {last_only ? lengths.size() : ids.size(), model.n_outputs()});
  const Released released;
  model.logits(rows, last_only, values);
}

template <class T>
Array<T> column_of(const std::vector<TokenScore>& scores, T TokenScore::* field) {
  Array<T> column(std::ssize(scores));
  std::ranges::transform(scores, column.mutable_data(), field);
  return column;
}

py::tuple score(Model& model, const Array<Token>& ids, const Array<Index>& windows,
                const std::optional<Array<bool>>& marked) {
  const Index count = windows.size() / 3;
  const auto* first = reinterpret_cast<const Window*>(input(windows, {count, 3}));
  const std::vector<Window> plan(first, first + count);
  const auto tokens = copied(ids);
  const bool* flags = input(marked, {model.n_outputs()});
  std::vector<TokenScore> scores;
  {
    const Released released;
    scores = score_windows(model, tokens, plan, flags);
  }
  return py::make_tuple(
      column_of(scores, &TokenScore::logprob), column_of(scores, &TokenScore::rank),
      column_of(scores, &TokenScore::entropy), column_of(scores, &TokenScore::marked_logprob));
}

std::unique_ptr<OwningGeneration> generate(Model& model, const Array<Token>& ids,
                                           const Array<Index>& lengths, Index max_new_tokens,
                                           bool use_cache, std::optional<Token> eos_id,
                                           Index n_choices, float temperature, Index top_k,
                                           float top_p, const Array<std::uint64_t>& seeds) {
  const auto tokens = copied(ids);
  const GenerationOptions options{max_new_tokens,
                                  use_cache,
                                  eos_id,
                                  {n_choices, temperature, top_k, top_p},
                                  drafting_from_environment()};
  return std::make_unique<OwningGeneration>(model, split_rows(tokens, copied(lengths)),
                                            copied(seeds), options);
}

void trace(Model& model, const Array<Token>& ids, Array<float>& hidden, Array<float>& qkv) {
  const Shape& shape = model.shape();
  const auto tokens = copied(ids);
  float* hidden_values = output(hidden, {shape.n_layers() + 1, ids.size(), shape.emb_dim});
  float* qkv_values = output(qkv, {shape.n_layers(), ids.size(), 3 * shape.emb_dim});
  const Released released;
  model.trace(tokens, hidden_values, qkv_values);
}

void project(Model& model, const Array<float>& hidden, Array<float>& out) {
  const Index rows = hidden.shape(0);
  const float* in = input(hidden, {rows, model.shape().emb_dim});
  float* values = output(out, {rows, model.n_outputs()});
  const Released released;
  model.project(in, rows, values);
}

}  // namespace

void bind_model(py::module_& module) {
  using namespace py::literals;
  using Releasing = py::call_guard<Released>;
  bind_class<OwningGeneration>(module, "Generation", "a stream cannot be copied or pickled")
      .def_property_readonly(
          "done",
          py::cpp_function(py::method_adaptor<OwningGeneration>(&Generation::done), Releasing()))
      .def("advance", &Generation::advance, Releasing())
      .def("stop", &Generation::stop, "row"_a, Releasing())
      .def("finish", &Generation::finish, Releasing());

  bind_class<Model>(module, "Model", "a model cannot be copied or pickled; load it in each process")
      .def(py::init(&make_model), "fetch"_a, py::kw_only(), "vocab_size"_a, "context_length"_a,
           "emb_dim"_a, "n_heads"_a, "hidden_dim"_a, "eps"_a, "activation"_a, "attention_scales"_a,
           "dtype"_a, "device"_a, "threads"_a)
      .def_property_readonly("n_outputs", &Model::n_outputs)
      .def("logits", logits, array("ids"), array("lengths"), array("out"), py::kw_only(),
           "last_only"_a)
      .def("score", score, array("ids"), array("windows"), array("marked"))
      .def("generate", generate, array("ids"), array("lengths"), py::kw_only(), "max_new_tokens"_a,
           "use_cache"_a, "eos_id"_a, "n_choices"_a, "temperature"_a, "top_k"_a, "top_p"_a,
           array("seeds"))
      .def("trace", trace, array("ids"), array("hidden"), array("qkv"))
      .def("project", project, array("hidden"), array("out"));
}

}  // namespace gptkern::bindings
