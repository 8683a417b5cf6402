// From a probability to what the dropout kernel takes.
#pragma once

#include "cpu/kernels.h"

namespace gptkern::cpu {

inline DropoutRate dropout_rate(double probability) {
  return {static_cast<std::uint32_t>(probability * 0x1p24),
          static_cast<float>(1 / (1 - probability))};
}

}  // namespace gptkern::cpu
