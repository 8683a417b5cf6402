// Python classes whose methods cannot be given anything but a whole object.
#pragma once

#include <pybind11/pybind11.h>

namespace gptkern::bindings {

// pybind11's own caster lets through None, and an object on which only __new__ has run. Each bound
// class specialises type_caster as this one.
template <class T>
struct ConstructedOnly : pybind11::detail::type_caster_base<T> {
  bool load(pybind11::handle object, bool convert) {
    auto* instance = reinterpret_cast<pybind11::detail::instance*>(object.ptr());
    auto* type = reinterpret_cast<PyTypeObject*>(pybind11::type::handle_of<T>().ptr());
    // Not isinstance(), which believes a proxy's __class__.
    return PyObject_TypeCheck(object.ptr(), type) &&
           instance->get_value_and_holder().holder_constructed() &&
           pybind11::detail::type_caster_base<T>::load(object, convert);
  }
};

// Without a __reduce__, pickle's oldest protocols abort the process.
template <class T>
pybind11::class_<T> bind_class(pybind11::module_& module, const char* name, const char* refusal) {
  return pybind11::class_<T>(module, name).def("__reduce__", [refusal](pybind11::handle) {
    throw pybind11::type_error(refusal);
  });
}

}  // namespace gptkern::bindings
