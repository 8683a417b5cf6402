// The training kernels one at a time, on the CPU.
#pragma once

#include "core/training_ops.h"
#include "cpu/executor.h"

namespace gptkern::cpu {

std::unique_ptr<TrainingOps> make_training_ops(Executor& executor);

}  // namespace gptkern::cpu
