// Compiled once for each instruction set, into the namespace that GPTKERN_ISA names.
#include "cpu/kernels/attention.h"
#include "cpu/kernels/head.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/prepare.h"

namespace gptkern::cpu::GPTKERN_ISA {

extern const TrainingKernels kTrainingKernels;
extern const Kernels kKernels;
constinit const Kernels kKernels = {
    .name = GPTKERN_ISA_NAME,
    .training = &kTrainingKernels,
    .tile = {kTileRows, kTilePanels},
    .planes = kPlanes,
    .rounds_bfloat16_inputs = BFloat16Dot::kParts == 1,
    .input_words = input_words,
    .prepare = prepare,
    .multiply = multiply,
    .layer_norm = layer_norm,
    .gelu = gelu,
    .softmax = softmax,
    .append = append,
    .attend = attend,
    .attend_step = attend_step,
    .summarise = summarise,
    .maximum = maximum,
    .weigh = weigh,
};

}  // namespace gptkern::cpu::GPTKERN_ISA
