// The CPU as a device: all that the bindings see of this folder.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/backend.h"
#include "core/ops.h"
#include "core/training_device.h"

namespace gptkern::cpu {

constexpr int kMaxThreads = 1024;

std::unique_ptr<Backend> make_backend(const Shape& shape, DType dtype, int threads);
std::unique_ptr<Ops> make_ops(int threads);
std::unique_ptr<TrainingDevice> make_training_device(const Shape& shape, DType dtype, int threads);
// The most working memory that it takes, for a step of any size.
double training_bytes(const Shape& shape, Index n_outputs, Index trained_layers, int threads);

// The instruction set in use: the widest that runs here, or the one that GPTKERN_ISA names.
// Throws if that one does not run here.
std::string isa();
std::vector<std::string> available_isas();

// The cores that this process may use, by its affinity mask and its container's quota.
int default_threads();

}  // namespace gptkern::cpu
