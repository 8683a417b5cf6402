#include "cpu/training/product.h"

#include <utility>

#include "cpu/block_plan.h"
#include "cpu/packing.h"

namespace gptkern::cpu {
namespace {

// A task packs this many stored rows, by up to so many columns.
constexpr Index kTaskRows = 32, kTaskColumns = 1024;
// Up to here, packing the right side is much of a product's work.
constexpr Index kFewRows = 384;
// A right side of this many words stays in a core's second-level cache.
constexpr Index kCachedWords = 98304;
// How many rows a task packs for itself: whole tiles, and whole squares.
constexpr Index kOwnRows = 48;

Index chunk_depth(DType dtype) { return dtype == DType::float32 ? kChunkWords : 2 * kChunkWords; }

// Calls pack(squares) for pieces that cover `all`.
template <class Pack>
void share_out(Executor& executor, const Squares& all, DType dtype, bool stored_along_depth,
               const Pack& pack) {
  const Index task_lines = stored_along_depth ? kTaskRows : kTaskColumns;
  const Index task_chunks = (stored_along_depth ? kTaskColumns : kTaskRows) / chunk_depth(dtype);
  const Index by_line = ceil_div(all.end_line, task_lines);
  const Index by_chunk = ceil_div(all.end_chunk, task_chunks);
  executor.run(by_line * by_chunk, 0, [&](Index task, float*) {
    const Index line = (stored_along_depth ? task / by_chunk : task % by_line) * task_lines;
    const Index chunk = (stored_along_depth ? task % by_chunk : task / by_line) * task_chunks;
    pack(Squares{line, std::min(all.end_line, line + task_lines), chunk,
                 std::min(all.end_chunk, chunk + task_chunks), all.chunks_before});
  });
}

// Calls use(operand, its squares) for both parts of a factor.
template <class Use>
void for_both(const Factor& factor, Index lines, Index main_chunks, Index chunks, const Use& use) {
  use(factor.main, Squares{0, lines, 0, main_chunks, 0});
  if (chunks > main_chunks)
    use(factor.tail, Squares{0, lines, 0, chunks - main_chunks, main_chunks});
}

Index rows_of(const Operand& x) { return x.transposed ? x.columns : x.rows; }
Index columns_of(const Operand& x) { return rows_of(transposed(x)); }

Operand some_rows(Operand x, Index first, Index count) {
  (x.transposed ? x.columns : x.rows) = count;
  x.data += x.transposed ? first : first * x.stride;
  if (x.centre && x.transposed) x.centre += first;
  return x;
}

Operand some_columns(const Operand& x, Index first, Index count) {
  return transposed(some_rows(transposed(x), first, count));
}

}  // namespace

void ArrayProduct::set_left(const Factor& left, DType dtype) {
  left_ = left;
  left_is_packed_ = false;
  dtype_ = dtype;
  main_chunks_ = ceil_div(columns_of(left.main), chunk_depth(dtype));
  chunks_ = main_chunks_ + ceil_div(columns_of(left.tail), chunk_depth(dtype));
  facts_.reserve(rows_of(left.main));
}

void ArrayProduct::multiply(const Factor& right, Rows out, bool accumulate, const float* bias) {
  const Output output{.data = out.data,
                      .stride = out.stride,
                      .columns = columns_of(right.main),
                      .bias = bias,
                      .accumulate = accumulate};
  const Index rows = rows_of(left_.main);
  if (rows == 0 || output.columns == 0) return;
  if (rows > output.columns && output.columns * chunks_ * kChunkWords <= kCachedWords) {
    multiply_by_rows(right, output);
  } else if (rows <= kFewRows) {
    multiply_by_columns(right, output);
  } else {
    multiply_by_blocks(right, output);
  }
}

// All but where its words are.
PackedView ArrayProduct::right_layout(Index columns) const {
  PackedView layout{};
  layout.dtype = dtype_;
  layout.chunks = chunks_;
  layout.plane_words = plane_words(round_up(columns, kPanelColumns) * chunks_ * kChunkWords,
                                   executor_.kernels.planes);
  return layout;
}

Index ArrayProduct::left_words(Index rows) const {
  const Kernels& kernels = executor_.kernels;
  return round_up(round_up(rows, kSquareLines), kernels.tile.rows) *
         kernels.input_words(right_layout(0));
}

Inputs ArrayProduct::pack_all_left() {
  const Index rows = rows_of(left_.main);
  Word* const words = shared_left_.reserve(left_words(rows));
  if (std::exchange(left_is_packed_, true)) return {words, facts_.data()};
  for_both(left_, round_up(rows, kSquareLines), main_chunks_, chunks_,
           [&](const Operand& x, const Squares& all) {
             share_out(executor_, all, dtype_, !x.transposed, [&](const Squares& squares) {
               executor_.kernels.pack_left(x, squares, dtype_, chunks_, words);
             });
           });
  return {words, facts_.data()};
}

PackedView ArrayProduct::pack_all_right(const Factor& right) {
  const Index columns = columns_of(right.main);
  PackedView view = right_layout(columns);
  Word* const words = shared_right_.reserve(executor_.kernels.planes * view.plane_words);
  view.words = words;
  for_both(right, round_up(columns, kPanelColumns), main_chunks_, chunks_,
           [&](const Operand& x, const Squares& all) {
             share_out(executor_, all, dtype_, x.transposed, [&](const Squares& squares) {
               executor_.kernels.pack_right(x, squares, dtype_, chunks_, view.plane_words, words);
             });
           });
  return view;
}

// Each task packs its own columns of the right side, which then never leave its core.
void ArrayProduct::multiply_by_columns(const Factor& right, const Output& output) {
  const Kernels& kernels = executor_.kernels;
  const Inputs inputs = pack_all_left();
  const Index rows = rows_of(left_.main), all_panels = ceil_div(output.columns, kPanelColumns);
  const Index fitting = kCachedWords / (std::max<Index>(chunks_, 1) * kChunkWords * kPanelColumns);
  const int threads = executor_.threads();
  const Index wanted = std::clamp<Index>(std::min(fitting, all_panels / (3 * threads)), 1, 16);
  const Index panels = widen_to_tiles(wanted, all_panels, 1, kernels.tile, threads);
  const Index columns = panels * kPanelColumns;
  const PackedView layout = right_layout(columns);
  const Index packed = kernels.planes * layout.plane_words;
  const auto multiply_task = [&](Index task, float* scratch) {
    const Index first = task * columns, own = std::min(columns, output.columns - first);
    Word* const words = reinterpret_cast<Word*>(scratch);
    for_both(right, round_up(own, kPanelColumns), main_chunks_, chunks_,
             [&](const Operand& x, const Squares& all) {
               executor_.kernels.pack_right(some_columns(x, first, own), all, dtype_, chunks_,
                                            layout.plane_words, words);
             });
    PackedView view = layout;
    view.words = words;
    kernels.multiply(view, inputs, {0, rows, 0, ceil_div(own, kPanelColumns)},
                     part_of(output, 0, task * panels), words + packed);
  };
  executor_.run(ceil_div(all_panels, panels), packed + rows * columns, multiply_task);
}

// Each task packs its own rows of the left side, likewise.
void ArrayProduct::multiply_by_rows(const Factor& right, const Output& output) {
  const Kernels& kernels = executor_.kernels;
  const PackedView view = pack_all_right(right);
  const Index rows = rows_of(left_.main), panels = ceil_div(output.columns, kPanelColumns);
  const Index packed = left_words(kOwnRows);
  const auto multiply_task = [&](Index task, float* scratch) {
    const Index first = task * kOwnRows, own = std::min(kOwnRows, rows - first);
    Word* const words = reinterpret_cast<Word*>(scratch);
    for_both(left_, round_up(own, kSquareLines), main_chunks_, chunks_,
             [&](const Operand& x, const Squares& all) {
               executor_.kernels.pack_left(some_rows(x, first, own), all, dtype_, chunks_, words);
             });
    kernels.multiply(view, {words, facts_.data()}, {0, own, 0, panels}, part_of(output, first, 0),
                     words + packed);
  };
  executor_.run(ceil_div(rows, kOwnRows), packed + kOwnRows * panels * kPanelColumns,
                multiply_task);
}

// Both sides are too large for a core, so they are packed first and shared.
void ArrayProduct::multiply_by_blocks(const Factor& right, const Output& output) {
  const Kernels& kernels = executor_.kernels;
  const Inputs inputs = pack_all_left();
  const PackedView view = pack_all_right(right);
  const BlockPlan plan({rows_of(left_.main), ceil_div(output.columns, kPanelColumns), chunks_},
                       kernels.tile, executor_.threads());
  executor_.run(plan.tasks(), plan.block_floats(), [&](Index task, float* scratch) {
    const Block block = plan.block_at(task);
    kernels.multiply(view, inputs, block, part_of(output, block.first_row, block.first_panel),
                     reinterpret_cast<Word*>(scratch));
  });
}

}  // namespace gptkern::cpu
