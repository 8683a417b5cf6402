// The numbers, flags and choices among the arguments of a call of gptkern.ops.
#pragma once

#include <cmath>
#include <limits>

#include "bindings/arguments.h"

namespace gptkern::bindings {

using FloatLimits = std::numeric_limits<float>;

// It takes the usual ones at a glance, and asks ops/_operands.py about any other.
class ScalarReader {
 public:
  explicit ScalarReader(const char* kernel) : kernel_(kernel) {}

  std::uint64_t integer(const char* name, py::handle value, Index least, std::uint64_t most) const {
    int overflow = 0;
    const long long given =
        PyLong_CheckExact(value.ptr()) ? PyLong_AsLongLongAndOverflow(value.ptr(), &overflow) : -1;
    if (given >= least && std::uint64_t(given) <= most) return given;
    return ask("integer", label(name), value, least, most).cast<std::uint64_t>();
  }

  double number(const char* name, py::handle value, double least = -HUGE_VAL) const {
    const double given = glance(value);
    if (given >= least && std::abs(given) <= FloatLimits::max()) return given;
    return ask("number", label(name), value, least).cast<double>();
  }

  // From 0 to below 1.
  double fraction(const char* name, py::handle value) const {
    const double given = glance(value);
    if (given >= 0 && given <= 1 && float(given) < 1) return given;
    return ask("fraction", label(name), value).cast<double>();
  }

  std::pair<double, double> betas(py::handle value) const {
    py::object pair = py::reinterpret_borrow<py::object>(value);
    if (!PyTuple_CheckExact(pair.ptr()) || py::len(pair) != 2) {
      pair = ask("betas", label("betas"), value);
    }
    return {fraction("betas[0]", PyTuple_GET_ITEM(pair.ptr(), 0)),
            fraction("betas[1]", PyTuple_GET_ITEM(pair.ptr(), 1))};
  }

  bool flag(const char* name, py::handle value) const {
    return PyBool_Check(value.ptr()) ? value.ptr() == Py_True
                                     : ask("flag", label(name), value).cast<bool>();
  }

  // What the value stands for. A null text is None.
  template <class T>
  T choice(const char* name, py::handle value,
           std::initializer_list<std::pair<const char*, T>> meanings) const {
    for (const auto& [text, meaning] : meanings) {
      if (text ? is_text(value, text) : value.is_none()) return meaning;
    }
    py::list allowed;
    for (const auto& each : meanings) allowed.append(each.first);
    ask("choice", label(name), value, allowed);
    throw std::invalid_argument("there is no such choice");
  }

 protected:
  template <class... Arguments>
  static py::object ask(const char* function, const Arguments&... arguments) {
    static py::handle module;  // never released. The GIL guards it, where a lock could deadlock
    if (!module) module = py::module_::import("gptkern.ops._operands").release();
    return call_python(module.attr(function), arguments...);
  }

  std::string label(const char* name) const { return std::string(kernel_) + ": " + name; }

  static bool is_text(py::handle value, const char* text) {
    return PyUnicode_Check(value.ptr()) && PyUnicode_CompareWithASCIIString(value.ptr(), text) == 0;
  }

  // NaN for anything but a float or a small int.
  static double glance(py::handle value) {
    if (PyFloat_CheckExact(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
    if (!PyLong_CheckExact(value.ptr())) return NAN;
    int overflow = 0;
    const long given = PyLong_AsLongAndOverflow(value.ptr(), &overflow);
    return overflow != 0 ? NAN : double(given);
  }

  const char* kernel_;
};

}  // namespace gptkern::bindings
