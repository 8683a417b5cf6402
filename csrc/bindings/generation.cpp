// Generation.
#include "core/generation.h"

#include <mutex>

#include "bindings/model.h"
#include "core/logits.h"

template <>
class pybind11::detail::type_caster<gptkern::Generation>
    : public gptkern::bindings::ConstructedOnly<gptkern::Generation> {};

namespace gptkern::bindings {
namespace {

std::unique_ptr<Generation> generate(const BoundModel& bound, const Array<Token>& ids,
                                     const Array<Index>& lengths, Index max_new_tokens,
                                     bool use_cache, std::optional<Token> eos_id, Index n_choices,
                                     float temperature, Index top_k, float top_p,
                                     const Array<std::uint64_t>& seeds) {
  const auto tokens = copied(ids);
  bound.model.check_ids(tokens);
  const Index context_length = bound.model.shape().context_length;
  std::vector<Sequence> prompts;
  for (const auto row : split_rows(tokens, copied(lengths))) {
    prompts.emplace_back(context_length, context_length).append(row);
  }
  const DecodingOptions options{
      max_new_tokens, use_cache, eos_id, {n_choices, temperature, top_k, top_p}};
  const Step step = [drafter = bound.drafter, drafting = drafting_from_environment()](
                        Decoder& decoder, Completions completions) {
    drafter->step(decoder, completions, drafting);
  };
  return std::make_unique<Generation>(bound.model, std::move(prompts), copied(seeds), options,
                                      step);
}

std::vector<std::vector<Token>> finish(Generation& generation) {
  while (!generation.done()) generation.advance();
  const std::lock_guard lock(generation.model().turn());
  std::vector<std::vector<Token>> results;
  for (const Completion& one : generation.completions()) {
    results.emplace_back(one.new_ids().begin(), one.new_ids().end());
  }
  return results;
}

}  // namespace

void bind_generation(py::module_& module, py::class_<BoundModel>& model) {
  using namespace py::literals;
  using Releasing = py::call_guard<Released>;
  bind_class<Generation>(module, "Generation", "a stream cannot be copied or pickled")
      .def_property_readonly("done", py::cpp_function(&Generation::done, Releasing()))
      .def("advance", &Generation::advance, Releasing())
      .def("stop", &Generation::stop, "row"_a, Releasing())
      .def("finish", finish, Releasing());

  model.def("generate", generate, array("ids"), array("lengths"), py::kw_only(), "max_new_tokens"_a,
            "use_cache"_a, "eos_id"_a, "n_choices"_a, "temperature"_a, "top_k"_a, "top_p"_a,
            array("seeds"));
}

}  // namespace gptkern::bindings
