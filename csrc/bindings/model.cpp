// The model: loading, logits and scores.
#include "bindings/model.h"

#include <map>
#include <mutex>

#include "core/gradients.h"
#include "core/logits.h"
#include "core/scoring.h"

namespace gptkern::bindings {
namespace {

Tensor fetch_tensor(const py::function& fetch, const std::string& name) {
  const Acquired gil;
  const py::object value = call_python(fetch, name);
  if (value.is_none()) return {};
  if (!py::isinstance<Strided>(value)) throw py::type_error(name + " is not a float32 array");
  const MatrixView view = view_of(py::reinterpret_borrow<Strided>(value));
  const auto release = [](PyObject* object) {
    const Acquired held;
    unless_exiting([object] { Py_DECREF(object); });  // unmapping a file releases the GIL
  };
  return {view, std::shared_ptr<void>(value.inc_ref().ptr(), release)};
}

BoundModel make_model(const py::function& fetch, const std::string& dtype_name,
                      const std::string& device, int threads, const py::kwargs& given) {
  const Shape shape = read_shape(given);
  const DType dtype = dtype_named(dtype_name);
  const Released released;
  const Fetch fetch_named = [&](const std::string& name) { return fetch_tensor(fetch, name); };
  return {Model(make_device(device, threads, dtype), shape, dtype, fetch_named),
          std::make_shared<Drafter>()};
}

void logits(const BoundModel& bound, const Array<Token>& ids, const Array<Index>& lengths,
            Array<float>& out, bool last_only) {
  const Model& model = bound.model;
  const auto tokens = copied(ids);
  const auto rows = split_rows(tokens, copied(lengths));
  float* values = output(out, {last_only ? lengths.size() : ids.size(), model.n_outputs()});
  const Released released;
  compute_logits(model, rows, last_only, values);
}

template <class T>
Array<T> column_of(const std::vector<TokenScore>& scores, T TokenScore::* field) {
  Array<T> column(std::ssize(scores));
  std::ranges::transform(scores, column.mutable_data(), field);
  return column;
}

py::tuple score(const BoundModel& bound, const Array<Token>& ids, const Array<Index>& windows,
                const std::optional<Array<bool>>& marked) {
  const Model& model = bound.model;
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

BoundModel with_hooks(const BoundModel& bound, const py::object& function,
                      const Array<bool>& watched) {
  const Index n_layers = bound.model.shape().n_layers();
  return {bound.model.with_hooks(python_hooks(function, watched, n_layers)), bound.drafter};
}

BoundModel with_weights(const BoundModel& bound, const py::function& fetch) {
  const Released released;
  const Fetch fetch_named = [&](const std::string& name) { return fetch_tensor(fetch, name); };
  return {bound.model.with_replaced(fetch_named), std::make_shared<Drafter>()};
}

std::optional<std::pair<int, Index>> gradients(const BoundModel& bound, const Array<Token>& ids,
                                               const Array<float>& d_logits,
                                               const py::object& function,
                                               const Array<bool>& watched) {
  const Model& model = bound.model;
  const auto tokens = copied(ids);
  const Matrix given = input_matrix(d_logits, {d_logits.shape(0), model.n_outputs()});
  const Shared<Hooks> readers = python_hooks(function, watched, model.shape().n_layers());
  const Released released;
  const auto changed = show_gradients(model, tokens, given, *readers);
  if (!changed) return std::nullopt;
  return std::pair(static_cast<int>(changed->first), changed->second);
}

void run(const BoundModel& bound, const Array<Token>& ids, const Array<Index>& lengths,
         Index n_layers) {
  const auto tokens = copied(ids);
  const auto rows = split_rows(tokens, copied(lengths));
  const Released released;
  run_layers(bound.model, rows, n_layers);
}

void project_hidden(const BoundModel& bound, const Array<float>& hidden, Array<float>& out) {
  const Index sequences = hidden.shape(0), length = hidden.shape(1);
  const float* in = input(hidden, {sequences, length, bound.model.shape().emb_dim});
  float* values = output(out, {sequences, length, bound.model.n_outputs()});
  const Released released;
  project(bound.model, in, sequences, length, values);
}

void matrix(const BoundModel& bound, const std::string& name, Array<float>& out) {
  const Index rows = out.shape(0), columns = out.shape(1);
  float* values = output(out, {rows, columns});
  const Released released;
  const std::lock_guard lock(bound.model.turn());
  read_matrix(bound.model.device(), bound.model.weights(), name, rows, columns, values);
}

std::map<std::string, Index> counts(const BoundModel& bound) {
  const std::lock_guard lock(bound.model.turn());
  return {{"rows_run", bound.model.rows_run()},
          {"shortlisted_picks", bound.model.device().shortlisted_picks()}};
}

}  // namespace

void bind_model(py::module_& module) {
  using namespace py::literals;
  auto model = bind_class<BoundModel>(
      module, "Model", "a model cannot be copied or pickled; load it in each process");
  model.def(py::init(&make_model), "fetch"_a, py::kw_only(), "dtype"_a, "device"_a, "threads"_a)
      .def_property_readonly("n_outputs",
                             [](const BoundModel& self) { return self.model.n_outputs(); })
      .def("logits", logits, array("ids"), array("lengths"), array("out"), py::kw_only(),
           "last_only"_a)
      .def("score", score, array("ids"), array("windows"), array("marked"))
      .def("with_hooks", with_hooks, "function"_a, array("watched"))
      .def("run", run, array("ids"), array("lengths"), "n_layers"_a)
      .def("project", project_hidden, array("hidden"), array("out"))
      .def("matrix", matrix, "name"_a, array("out"))
      .def("with_weights", with_weights, "fetch"_a)
      .def("gradients", gradients, array("ids"), array("d_logits"), "function"_a, array("watched"))
      .def("counts", counts, py::call_guard<Released>());
  bind_generation(module, model);
}

}  // namespace gptkern::bindings
