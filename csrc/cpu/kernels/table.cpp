// Compiled once for each instruction set, into the namespace that GPTKERN_ISA names.
#include "cpu/kernels/adamw.h"
#include "cpu/kernels/attention.h"
#include "cpu/kernels/equalise.h"
#include "cpu/kernels/head.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/pack.h"
#include "cpu/kernels/plain.h"
#include "cpu/kernels/transposed.h"

namespace gptkern::cpu::GPTKERN_ISA {

extern const Kernels kKernels;
constinit const Kernels kKernels = {
    .name = GPTKERN_ISA_NAME,
    .tuning = kTuning,
    .tile_panels = kTilePanels,
    .square_rows = kSquareRows,
    .has_pairs = kPaired<PairedFloat32Dot>,
    .rounds_bfloat16_inputs = BFloat16Dot::kParts == 1,
    .row_words = row_words,
    .equalise = equalise,
    .pack_left = pack_left,
    .pack_right = pack_right,
    .gather_panel = gather_panel,
    .multiply = multiply,
    .multiply_plain = multiply_plain,
    .multiply_vectors = multiply_vectors,
    .multiply_transposed = multiply_transposed,
    .layer_norm = layer_norm,
    .layer_norm_backward = layer_norm_backward,
    .gelu = gelu,
    .gelu_backward = gelu_backward,
    .softmax = softmax,
    .dropout = dropout,
    .scale = scale_row,
    .add = add_row,
    .append = append,
    .attend = attend,
    .attend_step = attend_step,
    .attend_backward = attend_backward,
    .attend_backward_scratch = BackwardHead::scratch_floats,
    .summarise = summarise,
    .maximum = maximum,
    .weigh = weigh,
    .sum_of_squares = sum_of_squares,
    .adamw = adamw,
};

}  // namespace gptkern::cpu::GPTKERN_ISA
