#include "cpu/training/product.h"

#include "cpu/block_plan.h"
#include "cpu/packing.h"

namespace gptkern::cpu {
namespace {

// A task packs this many stored rows, by up to so many columns.
constexpr Index kTaskRows = 32, kTaskColumns = 1024;
// Up to here, packing the right side is much of a product's work.
constexpr Index kFewRows = 384;
// What one thread packs for itself stays within this much of its second-level cache.
constexpr Index kOwnWords = 98304;
constexpr Index kOwnRows = 96;

Index chunk_depth(DType dtype) { return dtype == DType::float32 ? kChunkWords : 2 * kChunkWords; }

// Calls pack(squares) for pieces that cover `all`.
template <class Pack>
void share_out(Workers workers, const Squares& all, DType dtype, bool stored_along_depth,
               const Pack& pack) {
  const Index task_lines = stored_along_depth ? kTaskRows : kTaskColumns;
  const Index task_chunks = (stored_along_depth ? kTaskColumns : kTaskRows) / chunk_depth(dtype);
  const Index by_line = ceil_div(all.end_line, task_lines);
  const Index by_chunk = ceil_div(all.end_chunk, task_chunks);
  workers.run(by_line * by_chunk, 0, [&](Index task, float*) {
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

// Some of the columns of a right operand.
Operand columns_of(Operand x, Index first, Index count) {
  Index& columns = x.transposed ? x.rows : x.columns;
  columns = std::min(count, columns - first);
  x.data += x.transposed ? first * x.stride : first;
  if (x.centre && !x.transposed) x.centre += first;
  return x;
}

}  // namespace

void ArrayProduct::set_left(const Factor& left, DType dtype) {
  const auto chunks_of = [&](const Operand& x) {
    return ceil_div(x.transposed ? x.rows : x.columns, chunk_depth(dtype));
  };
  dtype_ = dtype;
  rows_ = left.main.transposed ? left.main.columns : left.main.rows;
  main_chunks_ = chunks_of(left.main);
  chunks_ = main_chunks_ + chunks_of(left.tail);

  const Kernels& kernels = workers_.kernels();
  const Index lines = round_up(rows_, kSquareLines);
  Word* words = left_words_.reserve(round_up(lines, kernels.tile_rows) *
                                    kernels.input_words(right_layout(0)));
  facts_.reserve(rows_);
  for_both(left, lines, main_chunks_, chunks_, [&](const Operand& x, const Squares& all) {
    share_out(workers_, all, dtype, !x.transposed, [&](const Squares& squares) {
      workers_.training().pack_left(x, squares, dtype, chunks_, words);
    });
  });
}

// All but where its words are.
PackedView ArrayProduct::right_layout(Index columns) const {
  PackedView layout{};
  layout.dtype = dtype_;
  layout.chunks = chunks_;
  layout.plane_words = plane_words(columns * chunks_ * kChunkWords, workers_.kernels().planes);
  return layout;
}

void ArrayProduct::multiply(const Factor& right, Rows out, bool accumulate, const float* bias) {
  const Output output{.data = out.data,
                      .stride = out.stride,
                      .columns = right.main.transposed ? right.main.rows : right.main.columns,
                      .bias = bias,
                      .accumulate = accumulate};
  if (rows_ == 0 || output.columns == 0) return;
  if (rows_ <= kFewRows) return multiply_few_rows(right, output);
  multiply_many_rows(right, output);
}

// Each task packs its own columns of the right side, which then never leave its core.
void ArrayProduct::multiply_few_rows(const Factor& right, const Output& output) {
  const Kernels& kernels = workers_.kernels();
  const Index all_panels = ceil_div(output.columns, kPanelColumns);
  const Index fitting = kOwnWords / (std::max<Index>(chunks_, 1) * kChunkWords * kPanelColumns);
  const Index panels =
      std::clamp<Index>(std::min(fitting, all_panels / (3 * workers_.threads())), 1, 16);
  const Index columns = panels * kPanelColumns;
  const PackedView layout = right_layout(columns);
  const Index packed = kernels.planes * layout.plane_words;
  workers_.run(
      ceil_div(all_panels, panels), packed + kOwnRows * columns, [&](Index task, float* scratch) {
        const Index own = std::min(panels, all_panels - task * panels);
        Word* const words = reinterpret_cast<Word*>(scratch);
        for_both(right, own * kPanelColumns, main_chunks_, chunks_,
                 [&](const Operand& x, const Squares& all) {
                   workers_.training().pack_right(columns_of(x, task * columns, columns), all,
                                                  dtype_, chunks_, layout.plane_words, words);
                 });
        PackedView view = layout;
        view.words = words;
        for (Index row = 0; row < rows_; row += kOwnRows) {
          kernels.multiply(view, inputs(), {row, std::min(kOwnRows, rows_ - row), 0, own},
                           part_of(output, row, task * panels), words + packed);
        }
      });
}

void ArrayProduct::multiply_many_rows(const Factor& right, const Output& output) {
  const Kernels& kernels = workers_.kernels();
  const Index lines = round_up(output.columns, kPanelColumns);
  PackedView view = right_layout(lines);
  Word* const words = right_words_.reserve(kernels.planes * view.plane_words);
  view.words = words;
  for_both(right, lines, main_chunks_, chunks_, [&](const Operand& x, const Squares& all) {
    share_out(workers_, all, dtype_, x.transposed, [&](const Squares& squares) {
      workers_.training().pack_right(x, squares, dtype_, chunks_, view.plane_words, words);
    });
  });
  const BlockPlan plan({rows_, lines / kPanelColumns, chunks_}, kernels.tile_rows,
                       workers_.threads());
  workers_.run(plan.tasks(), plan.block_floats(), [&](Index task, float* scratch) {
    const Block block = plan.block_at(task);
    kernels.multiply(view, inputs(), block, part_of(output, block.first_row, block.first_panel),
                     reinterpret_cast<Word*>(scratch));
  });
}

}  // namespace gptkern::cpu
