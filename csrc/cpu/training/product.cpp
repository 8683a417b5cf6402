#include "cpu/training/product.h"

#include "cpu/matmul.h"

namespace gptkern::cpu {
namespace {

// A task packs this many stored rows, by up to so many columns.
constexpr Index kTaskRows = 32, kTaskColumns = 1024;

Index chunk_depth(DType dtype) { return dtype == DType::float32 ? kChunkWords : 2 * kChunkWords; }

// Calls pack(squares) for pieces that cover `lines` by `chunks`.
template <class Pack>
void pack_all(Workers workers, Index lines, Index chunks, DType dtype, bool stored_along_depth,
              const Pack& pack) {
  const Index task_lines = stored_along_depth ? kTaskRows : kTaskColumns;
  const Index task_chunks = (stored_along_depth ? kTaskColumns : kTaskRows) / chunk_depth(dtype);
  const Index by_line = ceil_div(lines, task_lines), by_chunk = ceil_div(chunks, task_chunks);
  workers.run(by_line * by_chunk, 0, [&](Index task, float*) {
    const Index line = (stored_along_depth ? task / by_chunk : task % by_line) * task_lines;
    const Index chunk = (stored_along_depth ? task % by_chunk : task / by_line) * task_chunks;
    pack(Squares{line, std::min(lines, line + task_lines), chunk,
                 std::min(chunks, chunk + task_chunks)});
  });
}

}  // namespace

void ArrayProduct::set_left(const Operand& a, DType dtype) {
  const Kernels& kernels = workers_.kernels();
  rows_ = a.transposed ? a.columns : a.rows;
  PackedView shape{};
  shape.dtype = dtype;
  shape.chunks = ceil_div(a.transposed ? a.rows : a.columns, chunk_depth(dtype));
  const Index lines = round_up(rows_, kSquareLines);
  Word* words =
      left_words_.reserve(round_up(lines, kernels.tile_rows) * kernels.input_words(shape));
  facts_.reserve(rows_);
  pack_all(workers_, lines, shape.chunks, dtype, !a.transposed, [&](const Squares& squares) {
    workers_.training().pack_left(a, squares, dtype, shape.chunks, words);
  });
}

void ArrayProduct::set_right(const Operand& b, DType dtype) {
  const Index planes = workers_.kernels().planes;
  columns_ = b.transposed ? b.rows : b.columns;
  const Index lines = round_up(columns_, kPanelColumns);
  right_.dtype = dtype;
  right_.channels = b.transposed ? b.columns : b.rows;
  right_.chunks = ceil_div(right_.channels, chunk_depth(dtype));
  right_.plane_words = plane_words(lines * right_.chunks * kChunkWords, planes);
  Word* words = right_words_.reserve(planes * right_.plane_words);
  right_.words = words;
  pack_all(workers_, lines, right_.chunks, dtype, b.transposed, [&](const Squares& squares) {
    workers_.training().pack_right(b, squares, dtype, right_.chunks, right_.plane_words, words);
  });
}

void ArrayProduct::multiply(Rows out, bool accumulate, const float* bias) const {
  if (rows_ == 0 || columns_ == 0) return;
  const Kernels& kernels = workers_.kernels();
  const Index panels = ceil_div(columns_, kPanelColumns);
  const Index rows = round_up(ceil_div(rows_, ceil_div(rows_, 192)), kernels.tile_rows);
  const Index row_blocks = ceil_div(rows_, rows);
  const Index each = std::clamp<Index>(panels * row_blocks / (24 * workers_.threads()), 1, 4);
  const Index across = ceil_div(panels, each);
  workers_.run(row_blocks * across, rows * each * kPanelColumns, [&](Index task, float* scratch) {
    const Index row = task / across * rows, panel = task % across * each;
    const Index column = panel * kPanelColumns;
    const Block block{row, std::min(rows, rows_ - row), panel, std::min(each, panels - panel)};
    kernels.multiply(right_, {left_words_.data(), facts_.data()}, block,
                     {.data = out[row] + column,
                      .stride = out.stride,
                      .columns = columns_ - column,
                      .bias = bias ? bias + column : nullptr,
                      .accumulate = accumulate},
                     reinterpret_cast<Word*>(scratch));
  });
}

}  // namespace gptkern::cpu
