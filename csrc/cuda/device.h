// The CUDA back end, as the bindings see it. Nothing touches the driver before one of these calls.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/backend.h"
#include "core/ops.h"

namespace gptkern::cuda {

// Both run on the first visible GPU, and throw an error that names the cause if they cannot.
std::unique_ptr<Backend> make_backend(const Shape& shape, DType dtype);
std::unique_ptr<Ops> make_ops();

// Empty where there is no driver.
std::vector<std::string> device_names();

}  // namespace gptkern::cuda
