#pragma once

#include "cpu/kernels.h"

namespace gptkern::cpu {

// The table of the instruction set in use. It is chosen once.
const Kernels& active_kernels();

}  // namespace gptkern::cpu
