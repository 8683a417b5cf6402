// Sessions, and generation from them.
#include "core/generation.h"

#include <mutex>
#include <tuple>

#include "bindings/model.h"
#include "core/beams.h"
#include "core/session.h"

template <>
class pybind11::detail::type_caster<gptkern::Generation>
    : public gptkern::bindings::ConstructedOnly<gptkern::Generation> {};
template <>
class pybind11::detail::type_caster<gptkern::Session>
    : public gptkern::bindings::ConstructedOnly<gptkern::Session> {};
template <>
class pybind11::detail::type_caster<gptkern::DecodingOptions>
    : public gptkern::bindings::ConstructedOnly<gptkern::DecodingOptions> {};

namespace gptkern::bindings {
namespace {

// New ids, their log-probabilities, and why they end.
using Result = std::tuple<std::vector<Token>, std::vector<float>, const char*>;

std::vector<Result> results_of(const Model& model, std::span<const Completion> completions) {
  const std::lock_guard lock(model.turn());
  std::vector<Result> results;
  results.reserve(completions.size());
  for (const Completion& one : completions) {
    const char* reason = one.finish == Finish::eos    ? "eos"
                         : one.finish == Finish::stop ? "stop"
                                                      : "length";
    results.emplace_back(one.new_ids(), one.logprobs, reason);
  }
  return results;
}

// A tuple, since another thread could take a session out of a list while it runs.
std::vector<Session*> sessions_in(const py::tuple& objects) {
  std::vector<Session*> sessions;
  for (const py::handle object : objects) sessions.push_back(&object.cast<Session&>());
  return sessions;
}

std::vector<Sequence> prompts_from(const Model& model, std::span<Session* const> sessions) {
  std::vector<Sequence> prompts;
  for (const Session* session : sessions) {
    require(session->model() == model, "a session is another model's");
    require(prompts.emplace_back(session->sequence()).size() > 0, "a prompt is empty");
    prompts.back().text = std::ssize(prompts) - 1;
  }
  return prompts;
}

// Only Python's objects own the result for long, so the last owner lets go under the GIL.
auto python_process(const py::object& function) {
  return [held = std::make_shared<py::object>(function)](const History& ids,
                                                         std::span<float> logits) {
    const Acquired gil;
    Array<float> shown(std::ssize(logits));  // a copy, since the function may keep it
    std::ranges::copy(logits, shown.mutable_data());
    const py::object result = call_python(*held, ids.between(0, ids.size()), shown);
    if (!py::isinstance<Array<float>>(result))
      throw py::type_error("process gave no float32 array");
    const float* values = input(py::reinterpret_borrow<Array<float>>(result), {std::ssize(logits)});
    std::copy_n(values, logits.size(), logits.begin());
  };
}

DecodingOptions make_options(const py::kwargs& given) {
  DecodingOptions o;
  read_option(given, "max_new_tokens", o.max_new_tokens);
  read_option(given, "use_cache", o.use_cache);
  read_option(given, "end_ids", o.end_ids);
  read_option(given, "per_prompt", o.per_prompt);
  read_option(given, "logprobs", o.logprobs);
  read_option(given, "keep_cache", o.keep_cache);
  read_option(given, "n_choices", o.sampling.choices);
  read_option(given, "temperature", o.sampling.temperature);
  read_option(given, "top_k", o.sampling.top_k);
  read_option(given, "top_p", o.sampling.top_p);
  read_option(given, "min_p", o.sampling.min_p);
  read_option(given, "logit_bias", o.penalties.logit_bias);
  read_option(given, "repetition_penalty", o.penalties.repetition_penalty);
  read_option(given, "no_repeat_ngram_size", o.penalties.no_repeat_ngram_size);
  read_option(given, "min_new_tokens", o.penalties.min_new_tokens);
  py::object process;
  read_option(given, "process", process);
  if (process) o.process = python_process(process);
  return o;
}

std::unique_ptr<Generation> generate(const BoundModel& bound, const py::tuple& prompts,
                                     const Array<std::uint64_t>& seeds,
                                     const DecodingOptions& options) {
  const auto sessions = sessions_in(prompts);
  const auto own_seeds = copied(seeds);
  const Step step = [drafter = bound.drafter, drafting = drafting_from_environment()](
                        Decoder& decoder, Completions completions) {
    drafter->step(decoder, completions, drafting);
  };
  const Released released;
  return std::make_unique<Generation>(bound.model, prompts_from(bound.model, sessions), own_seeds,
                                      options, step);
}

std::vector<Result> finish(Generation& generation) {
  while (!generation.done()) generation.advance();
  return results_of(generation.model(), generation.completions());
}

std::vector<Result> beam_search(const BoundModel& bound, const py::tuple& prompts,
                                const DecodingOptions& options, Index num_beams,
                                float length_penalty) {
  const auto sessions = sessions_in(prompts);
  const Released released;
  return results_of(bound.model, search_beams(bound.model, prompts_from(bound.model, sessions),
                                              options, num_beams, length_penalty));
}

void feed(const BoundModel& bound, const py::tuple& objects, const Array<Token>& ids,
          const Array<Index>& lengths, Array<float>& out) {
  const auto sessions = sessions_in(objects);
  const auto tokens = copied(ids);
  const auto rows = split_rows(tokens, copied(lengths), 0);
  float* logits = output(out, {std::ssize(sessions), bound.model.n_outputs()});
  const Released released;
  Session::feed(bound.model, sessions, rows, logits);
}

void append(Session& session, const Array<Token>& ids) {
  const auto tokens = copied(ids);
  const Released released;
  session.append(tokens);
}

void take_cache(Session& session, const Generation& generation) {
  require(generation.model() == session.model() && generation.completions().size() == 1,
          "that is not this session's generation");
  std::unique_lock lock(session.model().turn());
  const Sequence generated = generation.completions().front().sequence;
  lock.unlock();
  session.take_cache(generated);
}

}  // namespace

void bind_generation(py::module_& module, py::class_<BoundModel>& model) {
  using namespace py::literals;
  using Releasing = py::call_guard<Released>;
  bind_class<DecodingOptions>(module, "Options", "options cannot be copied or pickled")
      .def(py::init(&make_options));

  bind_class<Generation>(module, "Generation", "a stream cannot be copied or pickled")
      .def_property_readonly("done", py::cpp_function(&Generation::done, Releasing()))
      .def("advance", &Generation::advance, Releasing())
      .def("stop", &Generation::stop, "row"_a, Releasing())
      .def("finish", finish, Releasing());

  bind_class<Session>(module, "Session", "a session cannot be pickled; keep its ids, or fork it")
      .def("size", &Session::size, Releasing())
      .def("ids", &Session::ids_from, "first"_a = 0, Releasing())
      .def("fork", &Session::fork, Releasing())
      .def("append", append, array("ids"))
      .def("truncate", &Session::truncate, "size"_a, Releasing())
      .def("take_cache", take_cache, "generation"_a, Releasing());

  const auto session = [](const BoundModel& bound, const Array<Token>& ids, Index keep) {
    return Session(bound.model, copied(ids), keep);
  };
  model.def("session", session, array("ids"), "keep"_a)
      .def("feed", feed, "sessions"_a, array("ids"), array("lengths"), array("out"))
      .def("generate", generate, "prompts"_a, array("seeds"), "options"_a)
      .def("beam_search", beam_search, "prompts"_a, "options"_a, "num_beams"_a, "length_penalty"_a);
}

}  // namespace gptkern::bindings
