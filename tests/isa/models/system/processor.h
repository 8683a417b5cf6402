// Wraps csrc/system/processor.h, and shows dispatch.cpp a processor that has every feature.
#pragma once

#include_next "system/processor.h"

namespace gptkern::system {

constexpr Processor kEveryFeature{true, true, true, true, true, true, 26};

}  // namespace gptkern::system

#define processor() kEveryFeature
