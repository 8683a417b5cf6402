#include "cpu/transposed_product.h"

namespace gptkern::cpu {
namespace {

// A task's totals are at most 128 rows x 192 channels: 96 KB.
constexpr Index kTransposedRows = 128, kTransposedChannels = 192;

}  // namespace

void TransposedProduct::multiply(Executor& executor, ConstRows x, const PackedMatrix& matrix,
                                 Rows out) {
  const Format& format = matrix.format();
  require(format.dtype == DType::float32, "only float32 weights can be multiplied backwards");
  const Index depth = depth_of(format), share = ceil_div(depth, 4 * Index{executor.threads()});
  const Index each = std::min(round_up(share, kChunkWords), kTransposedChannels);
  for (Index row = 0; row < x.count; row += kTransposedRows) {
    const Index rows = std::min(kTransposedRows, x.count - row);
    cut_into_pieces(executor, {x[row], rows, x.stride}, matrix);
    const auto multiply_task = [&](Index task, float* totals) {
      executor.kernels.multiply_transposed(format, matrix.packed(),
                                           {.pieces = pieces_.data(),
                                            .rows = rows,
                                            .columns = matrix.columns(),
                                            .first_channel = task * each,
                                            .channels = std::min(each, depth - task * each),
                                            .out = out[row],
                                            .stride = out.stride},
                                           totals);
    };
    executor.run(ceil_div(depth, each), round_up(rows, kPanelColumns) * each, multiply_task);
  }
}

// The gradient of a few logits is zero in nearly every piece, so most of the head is never read.
void TransposedProduct::cut_into_pieces(Executor& executor, ConstRows x,
                                        const PackedMatrix& matrix) {
  constexpr Index kPieceFloats = kTransposedRun * kPanelColumns;
  const Index groups = ceil_div(x.count, kPanelColumns);
  pieces_.assign(ceil_div(matrix.columns(), kTransposedRun) * groups, nullptr);
  float* const memory = memory_.reserve(std::ssize(pieces_) * kPieceFloats);
  executor.run(std::ssize(pieces_), 0, [&](Index i, float*) {
    const Index row = i % groups * kPanelColumns, column = i / groups * kTransposedRun;
    const Operand part{x[row] + column, std::min(kPanelColumns, x.count - row),
                       std::min(kTransposedRun, matrix.columns() - column), x.stride, true};
    bool zeros = true;
    for (Index r = 0; zeros && r < part.rows; ++r) {
      const float* values = part.data + r * part.stride;
      zeros = std::all_of(values, values + part.columns, [](float value) { return value == 0; });
    }
    if (zeros) return;
    float* const piece = memory + i * kPieceFloats;
    executor.kernels.gather_panel(part, 0, kTransposedRun, piece);
    for (Index c = 0; matrix.format().paired && c < part.columns; ++c) {
      float* const line = piece + c * kPanelColumns;
      executor.kernels.scale(line, kPanelColumns, matrix.packed().scales[column + c], line);
    }
    pieces_[i] = piece;
  });
}

}  // namespace gptkern::cpu
