// The trainer, on arrays that Python owns.
#include "core/trainer.h"

#include "bindings/arguments.h"
#include "bindings/classes.h"
#include "core/logits.h"
#include "cpu/device.h"

namespace gptkern::bindings {
namespace {

struct BoundTrainer {
  std::vector<py::object> arrays;  // keeps them alive
  std::unique_ptr<Trainer> trainer;
};

}  // namespace
}  // namespace gptkern::bindings

template <>
class pybind11::detail::type_caster<gptkern::bindings::BoundTrainer>
    : public gptkern::bindings::ConstructedOnly<gptkern::bindings::BoundTrainer> {};

namespace gptkern::bindings {
namespace {

using Learning = std::tuple<py::object, py::object, py::object>;
using GivenParameter = std::tuple<std::string, py::object, std::optional<Learning>, bool>;

// A conversion would make a copy, and the caller would never see the updates.
Array<float> own_floats(const py::object& object) {
  if (!py::isinstance<Array<float>>(object)) {
    throw py::type_error("a parameter is not a contiguous float32 array");
  }
  return py::reinterpret_borrow<Array<float>>(object);
}

Parameter parameter_from(const GivenParameter& given, std::vector<py::object>& held) {
  const Array<float> values = own_floats(std::get<1>(given));
  const bool vector = values.ndim() == 1;
  require((vector || values.ndim() == 2) && values.size() > 0, "a parameter is misshapen");
  Parameter p{.rows = vector ? 1 : values.shape(0),
              .columns = values.shape(values.ndim() - 1),
              .decays = std::get<3>(given)};
  const auto hold = [&](const py::object& object) {
    Array<float> own = own_floats(object);
    held.push_back(own);
    return vector ? output(own, {p.columns}) : output(own, {p.rows, p.columns});
  };
  p.values = hold(values);
  if (const auto& learning = std::get<2>(given)) {
    p.gradient = hold(std::get<0>(*learning));
    p.first_moment = hold(std::get<1>(*learning));
    p.second_moment = hold(std::get<2>(*learning));
  }
  return p;
}

BoundTrainer make_trainer(const std::vector<GivenParameter>& given, Index vocab_size,
                          Index context_length, Index emb_dim, Index n_heads, Index hidden_dim,
                          float eps, const std::string& activation,
                          const std::vector<float>& attention_scales, float lora_scale,
                          double dropout, std::uint64_t seed, const std::string& dtype,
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
  require(shape.activation != Activation::none, "training needs an activation");
  BoundTrainer bound;
  NamedParameters parameters;
  for (const GivenParameter& one : given) {
    parameters.emplace_back(std::get<0>(one), parameter_from(one, bound.arrays));
  }
  bound.trainer =
      std::make_unique<Trainer>(cpu::make_training_device(shape, dtype_named(dtype), threads),
                                shape, parameters, TrainerOptions{lora_scale, dropout, seed});
  return bound;
}

template <class Call>
auto with_examples(const Array<Token>& ids, const Array<Token>& targets,
                   const Array<Index>& lengths, const Call& call) {
  const auto own_ids = copied(ids), own_targets = copied(targets);
  const auto own_lengths = copied(lengths);
  const Examples examples{split_rows(own_ids, own_lengths), split_rows(own_targets, own_lengths)};
  const Released released;
  return call(examples);
}

template <double (Trainer::*Method)(const Examples&)>
double loss_by(BoundTrainer& self, const Array<Token>& ids, const Array<Token>& targets,
               const Array<Index>& lengths) {
  return with_examples(ids, targets, lengths,
                       [&](const Examples& examples) { return (*self.trainer.*Method)(examples); });
}

std::pair<double, double> train_step(BoundTrainer& self, const Array<Token>& ids,
                                     const Array<Token>& targets, const Array<Index>& lengths,
                                     double lr, double beta1, double beta2, double eps,
                                     double weight_decay, double clip) {
  return with_examples(ids, targets, lengths, [&](const Examples& examples) {
    return self.trainer->step(examples, {lr, beta1, beta2, eps, weight_decay}, clip);
  });
}

void trainer_logits(BoundTrainer& self, const Array<Token>& ids, const Array<Index>& lengths,
                    Array<float>& out, bool last_only) {
  const auto tokens = copied(ids);
  const auto rows = split_rows(tokens, copied(lengths));
  float* values = output(out, {last_only ? lengths.size() : ids.size(), self.trainer->n_outputs()});
  const Released released;
  self.trainer->logits(rows, last_only, values);
}

void set_steps(BoundTrainer& self, Index steps) {
  const Released released;
  self.trainer->set_steps(steps);
}

py::int_ working_bytes(Index emb_dim, Index n_heads, Index hidden_dim, Index context_length,
                       Index n_outputs, Index trained_layers, int threads) {
  const Shape shape{n_outputs, context_length,   emb_dim, n_heads, hidden_dim,
                    0,         Activation::none, {1}};
  shape.check();
  return py::float_(cpu::training_bytes(shape, n_outputs, trained_layers, threads));
}

}  // namespace

void bind_trainer(py::module_& module) {
  using namespace py::literals;
  bind_class<BoundTrainer>(module, "Trainer", "a trainer cannot be copied or pickled; save it")
      .def(py::init(&make_trainer), "parameters"_a, py::kw_only(), "vocab_size"_a,
           "context_length"_a, "emb_dim"_a, "n_heads"_a, "hidden_dim"_a, "eps"_a, "activation"_a,
           "attention_scales"_a, "lora_scale"_a, "dropout"_a, "seed"_a, "dtype"_a, "threads"_a)
      .def_property(
          "steps", [](const BoundTrainer& self) { return self.trainer->steps(); }, set_steps)
      .def("loss", loss_by<&Trainer::loss>, array("ids"), array("targets"), array("lengths"))
      .def("logits", trainer_logits, array("ids"), array("lengths"), array("out"), py::kw_only(),
           "last_only"_a)
      .def("gradients", loss_by<&Trainer::gradients>, array("ids"), array("targets"),
           array("lengths"))
      .def("step", train_step, array("ids"), array("targets"), array("lengths"), py::kw_only(),
           "lr"_a, "beta1"_a, "beta2"_a, "eps"_a, "weight_decay"_a, "clip"_a)
      .def_static("working_bytes", working_bytes, py::kw_only(), "emb_dim"_a, "n_heads"_a,
                  "hidden_dim"_a, "context_length"_a, "n_outputs"_a, "trained_layers"_a,
                  "threads"_a);
}

}  // namespace gptkern::bindings
