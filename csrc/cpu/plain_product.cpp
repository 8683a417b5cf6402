#include "cpu/plain_product.h"

#include <numeric>
#include <utility>
#include <vector>

#include "cpu/operand.h"

namespace gptkern::cpu {
namespace {

// Costs are rough counts of cycles. Less than this is not worth handing to another thread.
constexpr Index kLeastTaskCycles = 6000;
// More than this is cut up, so that threads finish close together.
constexpr Index kLongTaskCycles = 2000000;
// Up to this many rows do not repay a copy of the right side.
constexpr Index kStreamedRows = 24;
// What stays in the first-level cache, and a piece of the right side that stays in the second.
constexpr Index kInPlaceWords = 8192, kPieceWords = 131072;
constexpr Index kPieceDepth = 4 * kFloatRun, kWidestPiece = 1024;
constexpr Index kVectorColumns = 16, kWidestStrip = 64;

struct PlainSize {
  Index rows, depth, columns;
  bool left_transposed, right_transposed;

  PlainSize swapped() const { return {columns, depth, rows, !right_transposed, !left_transposed}; }

  // For each channel: multiplying or waiting for the sums, and bringing both sides in.
  Index cycles() const {
    const Index vectors = ceil_div(columns, kVectorColumns), left = ceil_div(rows, kVectorColumns);
    // For a few rows, a transposed side is turned but never stored.
    const Index right = right_transposed && rows > 8 ? 6 : 2;
    const Index each =
        std::max<Index>(rows * vectors / 2 + right * vectors, 4) + (left_transposed ? 3 : 1) * left;
    return depth * each + 2 * rows * vectors + 100;
  }
};

PlainSize size_of(const Operand& left, const Operand& right) {
  return {row_count(left), column_count(left), column_count(right), left.transposed,
          right.transposed};
}

// A single row or column may count as stored either way. Along the channels is the faster.
Operand along_channels(const Operand& x) {
  const bool one_column = x.transposed && x.columns == 1 && x.stride == 1;
  return one_column ? Operand{x.data, 1, x.rows, x.rows} : x;
}

PlainPieces plan_pieces(const PlainSize& size, const Operand& left, const Operand& right,
                        const Kernels& kernels) {
  const auto [rows, depth, columns, left_transposed, right_transposed] = size;
  if (right_transposed && rows <= kernels.square_rows) {
    return {PlainWay::turned, depth, std::min(columns, kWidestPiece), 0};
  }
  const bool few = rows <= kStreamedRows;
  PlainPieces pieces{PlainWay::copied, std::min(depth, kPieceDepth), columns, 0};
  if (!right_transposed &&
      (depth * right.stride <= kInPlaceWords || right.stride <= kWidestStrip)) {
    pieces.way = PlainWay::in_place;
    pieces.columns = std::min(columns, kWidestPiece);
  } else if (!right_transposed && few) {
    const Index widest = round_up(kInPlaceWords / std::min<Index>(rows, 16), kWidestStrip);
    return {PlainWay::streamed, depth, std::min(columns, widest), 0};
  } else {
    const Index widest =
        few ? kWidestStrip
            : std::min<Index>(kPieceWords / std::max<Index>(pieces.depth, 1), kWidestPiece);
    pieces.columns = round_up(ceil_div(columns, ceil_div(columns, widest)), kWidestStrip);
  }
  if (left_transposed && !few && left.stride > 2 * kWidestStrip &&
      pieces.depth * left.stride > kInPlaceWords) {
    pieces.gathers = kGatheredRows * row_stride(pieces.depth);
  }
  return pieces;
}

Index scratch_floats(const PlainBlock& block, Index rows) {
  const auto [way, depth, columns, gathers] = block.pieces;
  const Index totals = rows * row_stride(columns);
  return (block.swapped || block.output.accumulate ? totals : 0) + gathers +
         (way == PlainWay::streamed ? totals
          : way == PlainWay::copied ? depth * columns
                                    : 0);
}

// The block that ends soonest, of those that cut a product into about so many.
PlainSize plan_cuts(const PlainSize& whole, Index tasks, Index threads) {
  PlainSize best = whole;
  for (Index across = 1, least = 0; tasks > 1 && across <= tasks; across += 1 + across / 8) {
    PlainSize block = whole;
    block.rows = std::min(whole.rows, round_up(ceil_div(whole.rows, ceil_div(tasks, across)), 2));
    block.columns =
        std::min(whole.columns, round_up(ceil_div(whole.columns, across), kVectorColumns));
    const Index count = ceil_div(whole.rows, block.rows) * ceil_div(whole.columns, block.columns);
    // Blocks side by side write to one cache line in each row, which their cores then fight over.
    const Index shared_lines = block.columns < whole.columns ? block.rows : 0;
    const Index cycles = ceil_div(count, threads) * (block.cycles() + 200 * shared_lines);
    if (across == 1 || cycles < least) least = cycles, best = block;
  }
  return best;
}

// Vectors run along the columns. With few of those, the transposed product fills them better.
bool is_better_swapped(const PlainSize& size) {
  if (size.columns == 1) return size.rows > 1;
  const Index turning = 100 * ceil_div(size.rows, 16) * ceil_div(size.columns, 16);
  return size.columns <= 64 &&
         size.swapped().cycles() + turning < size.cycles() - size.cycles() / 8;
}

void run_blocks(Executor& executor, Operand left, Operand right, Output output, PlainBatch batch) {
  PlainSize whole = size_of(left, right);
  const Index output_step = whole.rows * output.stride, count = std::ssize(batch.left);
  const bool swap = !output.accumulate && is_better_swapped(whole);
  if (swap) {
    whole = whole.swapped();
    std::swap(batch.left, batch.right);
    left = transposed(std::exchange(right, transposed(left)));
  }
  // A contiguous column is a row as well, unless a bias tells them apart.
  const bool swapped = swap && !(whole.rows == 1 && output.stride == 1 && !output.bias);

  const Index threads = executor.threads(), cycles = count * whole.cycles();
  // A few for each thread, and more where those would be too long for Ctrl-C to be seen soon.
  const Index own = cycles / threads;
  const Index each_thread = std::min(1 + own / kLongTaskCycles, 4 + own / (64 * kLongTaskCycles));
  const Index tasks = std::clamp<Index>(cycles / kLeastTaskCycles, 1, threads * each_thread);
  const bool cut = count < tasks || (count < 4 * threads && count % threads != 0);
  const PlainSize size =
      cut ? plan_cuts(whole, round_up(ceil_div(tasks, count), tasks > 1 ? threads : 1), threads)
          : whole;
  const Index across = ceil_div(whole.columns, size.columns);
  const Index each = across * ceil_div(whole.rows, size.rows);
  // Whole products cost nothing to share out finely.
  const Index together =
      cut ? 1
          : ceil_div(count, std::clamp<Index>(cycles / (4 * kLeastTaskCycles), tasks, 8 * tasks));
  const PlainBlock all{left, right, output, swapped,
                       plan_pieces(size, left, right, executor.kernels)};

  const auto multiply_task = [&](Index task, float* scratch) {
    const Index row = task % each / across * size.rows, column = task % across * size.columns;
    PlainBlock block = all;
    block.left = some_rows(left, row, std::min(size.rows, whole.rows - row));
    block.right = some_columns(right, column, std::min(size.columns, whole.columns - column));
    block.output.data += swap ? column * output.stride + row : row * output.stride + column;
    if (output.bias) block.output.bias += swap ? row : column;
    const Index first = task / each * together;
    block.left_places = &batch.left[first];
    block.right_places = &batch.right[first];
    block.count = std::min(together, count - first);
    block.output_step = output_step;
    block.output.data += first * output_step;
    executor.kernels.multiply_plain(block, scratch);
  };
  executor.run(each * ceil_div(count, together), scratch_floats(all, size.rows), multiply_task);
}

constexpr Index kNoStep[1] = {};
constexpr PlainBatch kOneProduct{kNoStep, kNoStep};

// For a long sum with too few outputs to share out. Threads take whole runs, which are then added
// in order, so the bits stay the same.
void run_by_runs(Executor& executor, const Operand& left, const Operand& right,
                 const Output& output, bool dots, Scratch<float>& memory) {
  const Index rows = row_count(left), depth = column_count(left), columns = column_count(right);
  const Index runs = depth / kFloatRun, outputs = rows * columns;
  float* const sums = memory.reserve((runs + 1) * outputs);
  float* const rest = sums + runs * outputs;
  const auto multiply_channels = [&](Index first, Index count, float* out, PlainBatch batch) {
    run_blocks(executor, some_columns(left, first, count), some_rows(right, first, count),
               {out, columns, columns}, batch);
  };
  multiply_channels(runs * kFloatRun, depth % kFloatRun, rest, kOneProduct);
  if (dots) {
    const Index each = std::max<Index>(round_up(ceil_div(runs, 2 * executor.threads()), 16), 64);
    executor.run(ceil_div(runs, each) * outputs, 0, [&](Index task, float*) {
      const Index i = task % outputs, run = task / outputs * each;
      const auto runs_of = [&](const Operand& x, Index line) {
        return Operand{x.data + line * x.stride + run * kFloatRun, std::min(each, runs - run),
                       kFloatRun, kFloatRun};
      };
      executor.kernels.multiply_vectors(runs_of(left, i / columns), runs_of(right, i % columns),
                                        sums + i * runs + run);
    });
    for (Index i = 0; i < outputs; ++i) {
      rest[i] += std::accumulate(sums + i * runs, sums + (i + 1) * runs, 0.f);
    }
  } else {
    std::vector<Index> in_left(runs), in_right(runs);
    for (Index run = 0; run < runs; ++run) {
      in_left[run] = run * kFloatRun * (left.transposed ? left.stride : 1);
      in_right[run] = run * kFloatRun * (right.transposed ? 1 : right.stride);
    }
    multiply_channels(0, kFloatRun, sums, {in_left, in_right});
    for (Index run = 1; run < runs; ++run)
      executor.kernels.add(sums + run * outputs, outputs, sums);
    executor.kernels.add(sums, outputs, rest);
  }
  for (Index row = 0; row < rows; ++row) {
    float* const totals = rest + row * columns;
    if (output.bias) executor.kernels.add(output.bias, columns, totals);
    executor.kernels.gelu(totals, columns, output.activation, output.data + row * output.stride);
  }
}

// Whether the places are evenly spaced.
bool is_even(std::span<const Index> places) {
  const auto uneven = [&](Index one, Index next) { return next - one != places[1]; };
  return places[0] == 0 && places[1] >= 0 &&
         std::ranges::adjacent_find(places, uneven) == places.end();
}

// A batch of single rows by single columns.
void run_vectors(Executor& executor, const Operand& left, const Operand& right, float* out,
                 PlainBatch batch) {
  const Index count = std::ssize(batch.left), depth = left.columns;
  const Index each = round_up(ceil_div(4 * kLeastTaskCycles, depth + 1), kVectorColumns);
  executor.run(ceil_div(count, each), 0, [&](Index task, float*) {
    const Index first = task * each, some = std::min(each, count - first);
    executor.kernels.multiply_vectors(
        {left.data + batch.left[first], some, depth, batch.left[1]},
        {right.data + batch.right[first], some, depth, batch.right[1]}, out + first);
  });
}

}  // namespace

void multiply_plain(Executor& executor, Operand left, Operand right, const Output& output,
                    PlainBatch batch, Scratch<float>& memory) {
  left = along_channels(left);
  right = transposed(along_channels(transposed(right)));
  const PlainSize size = size_of(left, right);
  if (size.rows == 0 || size.columns == 0) return;
  if (batch.left.empty()) batch = kOneProduct;
  const Index outputs = size.rows * size.columns;
  const bool dots = !left.transposed && right.transposed && outputs <= 12;
  if (dots && outputs == 1 && std::ssize(batch.left) >= kVectorColumns &&
      size.depth < 16 * kFloatRun && output.stride == 1 && !output.bias &&
      output.activation == Activation::none && is_even(batch.left) && is_even(batch.right)) {
    return run_vectors(executor, left, right, output.data, batch);
  }
  // Cut by columns, rows that are this short would be read by every thread.
  const bool short_rows = (!right.transposed && size.columns <= 256 && size.rows <= 16) ||
                          (left.transposed && size.rows <= 256 && size.columns <= 16);
  const bool by_runs =
      size.depth >= 8 * kFloatRun && !output.accumulate &&
      (dots || (executor.threads() > 1 && std::ssize(batch.left) == 1 &&
                (short_rows || std::max(size.rows, size.columns) < 2 * kVectorColumns)));
  if (!by_runs) return run_blocks(executor, left, right, output, batch);
  for (Index i = 0; i < std::ssize(batch.left); ++i) {
    Operand a = left, b = right;
    Output out = output;
    a.data += batch.left[i];
    b.data += batch.right[i];
    out.data += i * size.rows * output.stride;
    run_by_runs(executor, a, b, out, dots, memory);
  }
}

}  // namespace gptkern::cpu
