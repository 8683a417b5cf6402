// gptkern._engine. python/gptkern/_engine.pyi documents it.
#include "bindings/arguments.h"
#include "cpu/device.h"
#include "system/threads.h"

#ifdef GPTKERN_CUDA
#include "cuda/device.h"
#else
#include "cuda_obstacle.h"
#endif
#ifdef GPTKERN_RECORD_ROUNDS
#include "cpu/recording.h"
#endif

namespace gptkern::bindings {
namespace {

#ifdef GPTKERN_CUDA
constexpr bool kCudaBuilt = true;
using cuda::device_names;
using cuda::why_no_gpu;
#else
constexpr bool kCudaBuilt = false;
std::vector<std::string> device_names() { return {}; }
std::string why_no_gpu() { return kCudaObstacle; }
#endif

// Only the main thread handles signals. In a forked child, that is the thread that forked.
bool on_main_thread() {
  static unsigned long main_thread = 0;
  static std::uint32_t forks = 0;
  if (main_thread == 0 || forks != system::fork_count()) {
    forks = system::fork_count();
    const py::object find = py::module_::import("threading").attr("main_thread");
    main_thread = call_python(find).attr("ident").cast<unsigned long>();
  }
  return PyThread_get_thread_ident() == main_thread;
}

void poll_signals() {
  const Acquired gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

#ifdef GPTKERN_RECORD_ROUNDS
py::list record_rounds(const py::function& call, bool alone) {
  cpu::Recording recording(alone);
  call_python(call);
  py::list rounds;
  for (const auto& [gap, seconds, bytes, task_seconds, task_threads] : recording.finish()) {
    rounds.append(py::make_tuple(gap, seconds, bytes, task_seconds, task_threads));
  }
  return rounds;
}
#endif

}  // namespace

Released::Released() {
  if (on_main_thread()) interruptible_.emplace(poll_signals);
  release_gil();
}

DType dtype_named(const std::string& name) {
  if (name == "float32") return DType::float32;
  if (name == "int16") return DType::int16;
  if (name == "bfloat16") return DType::bfloat16;
  require(name == "int8", "there is no such dtype");
  return DType::int8;
}

Activation activation_named(const std::string& name) {
  if (name == "none") return Activation::none;
  if (name == "gelu_tanh") return Activation::gelu_tanh;
  require(name == "gelu", "there is no such activation");
  return Activation::gelu_erf;
}

Shape read_shape(const py::kwargs& given) {
  Shape shape;
  read_option(given, "vocab_size", shape.vocab_size);
  read_option(given, "context_length", shape.context_length);
  read_option(given, "emb_dim", shape.emb_dim);
  read_option(given, "n_heads", shape.n_heads);
  read_option(given, "hidden_dim", shape.hidden_dim);
  read_option(given, "eps", shape.eps);
  read_option(given, "activation", shape.activation);
  read_option(given, "attention_scales", shape.attention_scales);
  shape.check();
  return shape;
}

std::unique_ptr<Device> make_device(const std::string& name, int threads,
                                    [[maybe_unused]] DType dtype) {
  if (name == "cpu") return cpu::make_device(threads);
  require(name == "cuda", "there is no such device");
#ifdef GPTKERN_CUDA
  return cuda::make_device(dtype);
#else
  throw std::runtime_error(
      std::string("device='cuda' is not available: this gptkern was built without CUDA, since ") +
      kCudaObstacle + ", and install gptkern again from source");
#endif
}

}  // namespace gptkern::bindings

PYBIND11_MODULE(_engine, module) {
  using namespace gptkern;
  cpu::isa();  // a GPTKERN_ISA that cannot run fails the import
  // Their first use may give up the GIL, which a call must do only where it can survive an exit.
  pybind11::dtype::of<float>();
  bindings::on_main_thread();
  module.attr("version") = GPTKERN_VERSION;
  module.attr("cuda_built") = bindings::kCudaBuilt;
  module.attr("max_threads") = cpu::kMaxThreads;
  // The second base is what training raises, so a run treats its validation's overflow alike.
  pybind11::register_local_exception<NotFinite>(
      module, "NotFiniteError",
      pybind11::make_tuple(pybind11::handle(PyExc_ValueError),
                           pybind11::handle(PyExc_FloatingPointError)));
  module.def("isa", cpu::isa);
  module.def("available_isas", cpu::available_isas);
  module.def("integer_training_width", cpu::integer_training_width);
  module.def("default_threads", cpu::default_threads);
  module.def("cuda_devices", bindings::device_names);
  module.def("why_no_gpu", bindings::why_no_gpu);
#ifdef GPTKERN_RECORD_ROUNDS
  module.def("record_rounds", bindings::record_rounds);
#endif
  bindings::bind_model(module);
  bindings::bind_ops(module);
  bindings::bind_product_ops(module);
  bindings::bind_trainer(module);
}
