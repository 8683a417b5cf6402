// From Python's values to core's.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bindings/interpreter.h"
#include "core/errors.h"
#include "core/types.h"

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
// Throws for "cuda" in a build without it.
bool is_cuda(const std::string& device);

void bind_model(py::module_& module);
void bind_ops(py::module_& module);
void bind_trainer(py::module_& module);
void bind_training_ops(py::module_& module);

}  // namespace gptkern::bindings
