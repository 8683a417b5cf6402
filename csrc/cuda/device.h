// The GPU as a device, as the bindings see it. Nothing touches the driver before one of these
// calls.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.h"

namespace gptkern::cuda {

// The first visible GPU. Throws an error that names the cause if it cannot be used, or cannot
// multiply in `dtype`.
std::unique_ptr<Device> make_device(DType dtype);

// The GPUs that can be used. Empty whenever make_device would find none to run on.
std::vector<std::string> device_names();
// The cause, in that case.
std::string why_no_gpu();

}  // namespace gptkern::cuda
