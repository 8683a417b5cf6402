// Hooks that call Python.
#include <cstring>

#include "bindings/arguments.h"

namespace gptkern::bindings {
namespace {

// Only Python's objects own one of these for long, so the last owner lets go under the GIL.
class PythonHooks final : public Hooks {
 public:
  PythonHooks(py::object function, std::span<const bool> watched)
      : function_(std::move(function)), watched_(watched.begin(), watched.end()) {}

  bool watches(HookSite site, Index layer) const override {
    return watched_[layer * kHookSites + static_cast<Index>(site)];
  }

  bool visit(HookSite site, Index layer, const HookedRows& x) const override {
    const Acquired gil;
    const std::size_t row_bytes = x.columns * sizeof(float);
    // A copy, since the hook may keep it.
    Array<float> shown({x.rows, x.columns});
    for (Index row = 0; row < x.rows; ++row) {
      std::memcpy(shown.mutable_data(row), x.data + row * x.stride, row_bytes);
    }
    const py::object result =
        call_python(function_, static_cast<int>(site), layer, shown, x.first_position, x.text);
    if (result.is_none()) return false;
    if (!py::isinstance<Array<float>>(result)) throw py::type_error("a hook gave no float32 array");
    const float* values = input(py::reinterpret_borrow<Array<float>>(result), {x.rows, x.columns});
    bool changed = false;
    for (Index row = 0; row < x.rows; ++row, values += x.columns) {
      changed = changed || std::memcmp(x.data + row * x.stride, values, row_bytes) != 0;
      std::memcpy(x.data + row * x.stride, values, row_bytes);
    }
    return changed;
  }

 private:
  py::object function_;
  std::vector<bool> watched_;
};

}  // namespace

Shared<Hooks> python_hooks(const py::object& function, const Array<bool>& watched, Index n_layers) {
  const bool* flags = input(watched, {n_layers, kHookSites});
  return std::make_shared<PythonHooks>(function, std::span(flags, n_layers * kHookSites));
}

}  // namespace gptkern::bindings
