// From Python's values to core's.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bindings/interpreter.h"
#include "core/errors.h"
#include "core/hooks.h"

namespace gptkern::bindings {

// Every array argument is declared noconvert, so one of another type or order is a TypeError.
template <class T>
using Array = py::array_t<T, py::array::c_style>;
using Strided = py::array_t<float, 0>;

inline py::arg array(const char* name) { return py::arg(name).noconvert(); }

template <class T>
const T* input(const Array<T>& values, std::initializer_list<Index> shape) {
  require(std::ranges::equal(std::span(values.shape(), values.ndim()), shape),
          "an array has the wrong shape");
  const auto address = reinterpret_cast<std::uintptr_t>(values.py::array::data());
  // NumPy calls every empty array aligned.
  require(address % alignof(T) == 0 || values.size() == 0, "an array is not aligned");
  return reinterpret_cast<const T*>(address - address % alignof(T));
}

template <class T>
const T* input(const std::optional<Array<T>>& values, std::initializer_list<Index> shape) {
  return values ? input(*values, shape) : nullptr;
}

template <class T>
T* output(Array<T>& values, std::initializer_list<Index> shape) {
  require(values.writeable(), "an output is read-only");
  return const_cast<T*>(input(values, shape));
}

// The last axis gives the columns, and all the others the rows.
inline Matrix input_matrix(const Array<float>& values, std::initializer_list<Index> shape) {
  const float* data = input(values, shape);
  const Index rows = std::accumulate(shape.begin(), shape.end() - 1, Index{1}, std::multiplies{});
  return host_matrix(data, rows, shape.end()[-1]);
}

inline Matrix output_matrix(Array<float>& values, std::initializer_list<Index> shape) {
  require(values.writeable(), "an output is read-only");
  return input_matrix(values, shape);
}

// Indices are copied, so that another thread cannot change one after it has been checked.
template <class T>
std::vector<T> copied(const Array<T>& values) {
  const T* data = input(values, {values.size()});
  return {data, data + values.size()};
}

inline MatrixView view_of(const Strided& values) {
  const auto* data = static_cast<const std::byte*>(values.py::array::data());
  if (values.ndim() == 1) return {data, 1, values.shape(0), 0, values.strides(0)};
  require(values.ndim() == 2, "a matrix does not have two axes");
  return {data, values.shape(0), values.shape(1), values.strides(0), values.strides(1)};
}

DType dtype_named(const std::string& name);
Activation activation_named(const std::string& name);

// Options are read one to a line, so that a new one needs no more than that here. One that is
// missing or None keeps its default.
template <class T>
void read_option(const py::kwargs& given, const char* name, T& value) {
  if (!given.contains(name) || given[name].is_none()) return;
  try {
    const py::object option = given[name];
    if constexpr (std::is_same_v<T, DType>) {
      value = dtype_named(option.cast<std::string>());
    } else if constexpr (std::is_same_v<T, Activation>) {
      value = activation_named(option.cast<std::string>());
    } else {
      value = option.cast<T>();
    }
  } catch (const py::cast_error&) {
    throw py::type_error(std::string(name) + " has the wrong type");
  }
}

// Checked.
Shape read_shape(const py::kwargs& given);

// Throws for "cuda" in a build without it, and for a device that cannot multiply in `dtype`.
std::unique_ptr<Device> make_device(const std::string& name, int threads,
                                    DType dtype = DType::float32);

// `function(site, layer, rows, first_position)` returns None or a float32 array of the rows' shape.
// `watched` is (n_layers, kHookSites).
Shared<Hooks> python_hooks(const py::object& function, const Array<bool>& watched, Index n_layers);

void bind_model(py::module_& module);
void bind_ops(py::module_& module);
void bind_product_ops(py::module_& module);
void bind_trainer(py::module_& module);

}  // namespace gptkern::bindings
