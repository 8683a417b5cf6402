// The CPU as a device: all that the bindings see of this folder.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.h"

namespace gptkern::cpu {

constexpr int kMaxThreads = 1024;

std::unique_ptr<Device> make_device(int threads);
// The most working memory that a training step of any size takes, with its tape.
double training_bytes(const Shape& shape, Index n_outputs, Index trained_layers, int threads);

// The instruction set in use: the widest that runs here, or the one that GPTKERN_ISA names.
// Throws if that one does not run here.
std::string isa();
std::vector<std::string> available_isas();
// The least width of a model that this set trains faster in int8 than in float32, or 0 for none.
Index integer_training_width();

// OMP_NUM_THREADS, or else the physical cores that this process may use. The caller holds the GIL.
int default_threads();

}  // namespace gptkern::cpu
