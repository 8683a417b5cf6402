// Compiled once for each instruction set, as table.cpp is.
#include "cpu/kernels/adamw.h"
#include "cpu/kernels/attention_backward.h"
#include "cpu/kernels/gelu_backward.h"
#include "cpu/kernels/layer_norm_backward.h"
#include "cpu/kernels/pack.h"

namespace gptkern::cpu::GPTKERN_ISA {
namespace {

void attend_with_dropout(const HeadAttention& head, float* out, Index out_stride, float* scratch) {
  TrainedHead(head, scratch).forward(out, out_stride);
}

void attend_backward(const HeadAttention& head, const float* d_out, Index out_stride, float* d_q,
                     float* d_k, float* d_v, float* scratch) {
  TrainedHead(head, scratch).backward(d_out, out_stride, d_q, d_k, d_v);
}

void add_row(const float* x, Index count, float* out) {
  for (Index i = 0; i < count; i += kLanes) {
    store(out + i, load(out + i, count - i) + load(x + i, count - i), count - i);
  }
}

}  // namespace

extern const TrainingKernels kTrainingKernels;
constinit const TrainingKernels kTrainingKernels = {
    .pack_left = pack_left,
    .pack_right = pack_right,
    .layer_norm_backward = layer_norm_backward,
    .gelu_backward = gelu_backward,
    .attention_scratch = TrainedHead::scratch_floats,
    .attend = attend_with_dropout,
    .attend_backward = attend_backward,
    .dropout = dropout,
    .scale = scale_row,
    .add = add_row,
    .sum_of_squares = sum_of_squares,
    .adamw = adamw,
};

}  // namespace gptkern::cpu::GPTKERN_ISA
