// The model as Python holds it.
#pragma once

#include "bindings/arguments.h"
#include "bindings/classes.h"
#include "core/drafter.h"

namespace gptkern::bindings {

struct BoundModel {
  Model model;
  std::shared_ptr<Drafter> drafter;
};

void bind_generation(py::module_& module, py::class_<BoundModel>& model);

}  // namespace gptkern::bindings

template <>
class pybind11::detail::type_caster<gptkern::bindings::BoundModel>
    : public gptkern::bindings::ConstructedOnly<gptkern::bindings::BoundModel> {};
