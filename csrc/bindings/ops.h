// Lends gptkern.ops a device, with the arrays of a call as its matrices.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "bindings/arguments.h"
#include "core/process.h"

namespace gptkern::bindings {

// What a kernel needs of its device.
struct Needs {
  Padding padding = Padding::none;
  bool flushes_subnormals = false;
};
constexpr Needs kPlain{}, kPadded{.padding = Padding::as_reserved};
constexpr Needs kTraining{.flushes_subnormals = true};

// One call of a kernel. The CPU works on the host's arrays where they lie, and a GPU on copies.
class KernelCall {
 public:
  KernelCall(Device& on, const Needs& needs) : device(on), padding_(needs.padding) {
    device.flush_subnormals(needs.flushes_subnormals);
  }

  // Each gives none for none.
  Matrix in(const Matrix& host) {
    const Matrix x = mirror(host);
    if (host) device.write(static_cast<const float*>(host.data), x);
    return x;
  }
  Matrix out(const Matrix& host) { return results_.emplace_back(host, mirror(host)).second; }
  Matrix in_out(const Matrix& host) { return results_.emplace_back(host, in(host)).second; }

  void read_results() {
    for (const auto& [host, x] : results_) {
      if (host) device.read(x, static_cast<float*>(host.data));
    }
  }

  Device& device;

 private:
  Matrix mirror(const Matrix& host) {
    return host ? device.mirror(host, buffers_.emplace_back(), padding_) : Matrix{};
  }

  Padding padding_;
  std::vector<Buffer> buffers_;
  std::vector<std::pair<Matrix, Matrix>> results_;
};

// Each Python thread keeps its own CPU device, so calls neither wait nor start threads.
struct KeptDevice {
  TurnLock turn;  // refuses a call from a signal handler
  std::unique_ptr<Device> cpu;
  int threads = 0;
};

// Python owns it, since Windows destroys a thread_local under a lock that the pool's threads need
// in order to end. A call shares it, since an exiting Python clears its daemon threads' state.
inline std::shared_ptr<KeptDevice> kept_by_this_thread() {
  using Owner = std::shared_ptr<KeptDevice>;
  constexpr const char* kKey = "gptkern.ops";
  PyObject* const state = PyThreadState_GetDict();
  if (state == nullptr) throw std::bad_alloc();
  if (PyObject* const found = PyDict_GetItemString(state, kKey)) {
    return *py::reinterpret_borrow<py::capsule>(found).get_pointer<Owner>();
  }
  Owner kept = std::make_shared<KeptDevice>();
  py::handle{state}[kKey] =
      py::capsule(new Owner(kept), [](void* owner) { delete static_cast<Owner*>(owner); });
  return kept;
}

// Calls body(call) without the GIL.
template <class Body>
void run_kernel(const std::string& device, int threads, const Needs& needs, const Body& body) {
  const auto run_on = [&](Device& chosen) {
    KernelCall call(chosen, needs);
    body(call);
    call.read_results();
  };
  const std::shared_ptr<KeptDevice> kept = kept_by_this_thread();
  const Released released;
  if (device != "cpu") return run_on(*make_device(device, threads));
  const std::lock_guard lock(kept->turn);
  if (!kept->cpu || kept->threads != threads) kept->cpu = make_device(device, threads);
  kept->threads = threads;
  run_on(*kept->cpu);
}

}  // namespace gptkern::bindings
