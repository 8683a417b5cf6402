#include "cpu/product.h"

namespace gptkern::cpu {
namespace {

// A task packs squares from this many stored rows, by up to so many columns.
constexpr Index kTaskRows = 32, kTaskColumns = 1024;
// Or it packs whole rows, with at least this many values among them.
constexpr Index kTaskValues = 8192;
// Up to here, packing the right side is much of a product's work.
constexpr Index kFewRows = 384;

// The lines that the packer writes for so many rows of a left side.
Index packed_rows(const Operand& x, Index rows) {
  return x.transposed ? round_up(rows, kSquareLines) : rows;
}

// Calls pack(range, scratch) for pieces of `lines` x `chunks` that cover `all`.
template <class Pack>
void share_out(Executor& executor, const PackRange& all, Index lines, Index chunks, Index floats,
               const Pack& pack) {
  const Index across = ceil_div(all.end_line, lines);
  const Index along = std::max<Index>(ceil_div(all.end_chunk, chunks), 1);
  executor.run(across * along, floats, [&](Index task, float* scratch) {
    // In the order of memory, where a piece's longer way is its stored rows.
    const bool by_lines = lines == kTaskColumns;
    const Index line = (by_lines ? task % across : task / along) * lines;
    const Index chunk = (by_lines ? task / across : task % along) * chunks;
    pack(PackRange{line, std::min(all.end_line, line + lines), chunk,
                   std::min(all.end_chunk, chunk + chunks), all.chunks_before},
         scratch);
  });
}

// A whole product's output, for one block.
Output part_of(Output output, const Block& block) {
  const Index column = block.first_panel * kPanelColumns;
  output.data += block.first_row * output.stride + column;
  output.columns -= column;
  if (output.bias) output.bias += column;
  return output;
}

}  // namespace

void Product::set_left(const Side& left, DType dtype, Equalise equalise) {
  left_ = left;
  equalise_ = equalise;
  rows_ = row_count(left.main);
  main_chunks_ = ceil_div(column_count(left.main), chunk_channels(dtype));
  format_ = {dtype, column_count(left.main),
             main_chunks_ + ceil_div(column_count(left.tail), chunk_channels(dtype))};
  packed_left_ = {nullptr, scalings_.reserve(rows_)};
  if (left.main.transposed) std::fill_n(packed_left_.rows, rows_, RowScaling{});
}

void Product::set_left(Executor& executor, ConstRows x, const PackedMatrix& matrix, bool normed) {
  set_left(Operand{x.data, x.count, matrix.format().channels, x.stride}, matrix.format().dtype);
  matrix_ = &matrix;
  format_ = matrix.format();
  if (normed) format_.norm = {};
  pack_left(executor);
}

void Product::multiply(Executor& executor, const Output& output) const {
  run(executor, plan_blocks(size(matrix_->panels()), kernels_, executor.threads()),
      matrix_->packed(), Operand{}, output);
}

// A side that each task packs for itself never leaves that task's core. Where both sides are too
// large for a core, they are packed first and shared.
void Product::multiply(Executor& executor, const Side& right, Rows out, bool accumulate,
                       const float* bias) {
  const Index columns = column_count(right.main);
  if (rows_ == 0 || columns == 0) return;
  const Output output{out.data, out.stride, columns, bias, Activation::none, accumulate};
  if (format_.dtype == DType::float32 && format_.chunks == main_chunks_ &&
      (!accumulate || rows_ <= kAccumulatedRows)) {
    return multiply_plain(executor, left_.main, right.main, output, {}, run_sums_);
  }
  const ProductSize whole = size(ceil_div(columns, kPanelColumns));
  const PackedRight unpacked =
      is_integer(format_.dtype) ? equalise(executor, right.main, whole.panels) : PackedRight{};
  if (rows_ > columns && columns * whole.chunks * kChunkWords <= kernels_.tuning.cached_words) {
    return run(executor, plan_rows(whole), pack_right(executor, right, whole.panels, unpacked),
               right, output);
  }
  if (!packed_left_.words) pack_left(executor);
  if (rows_ <= kFewRows) {
    return run(executor, plan_columns(whole, kernels_, executor.threads()), unpacked, right,
               output);
  }
  run(executor, plan_blocks(whole, kernels_, executor.threads()),
      pack_right(executor, right, whole.panels, unpacked), right, output);
}

// Finds this product's factors, with which the left side must be packed anew. Returns a right side
// that has room for its scales, and no words yet.
PackedRight Product::equalise(Executor& executor, const Operand& right, Index panels) {
  const Index channels = format_.channels, depth = depth_of(format_);
  require(format_.dtype != DType::int8 || channels <= kMaxInt8Channels,
          "an int8 product may have at most 131,072 terms");
  float *const factors = factors_.reserve(2 * depth), *const inverses = factors + depth;
  std::fill(factors + channels, inverses, 0.f);
  std::fill(inverses + channels, inverses + depth, 0.f);
  const Operand* left = equalise_ == Equalise::by_both ? &left_.main : nullptr;
  const Index each = round_up(ceil_div(depth + 1, 2 * executor.threads()), 4 * kChunkWords);
  executor.run(ceil_div(channels, each), 0, [&](Index task, float*) {
    const Index first = task * each;
    kernels_.equalise(left, right, first, std::min(each, channels - first), factors + first,
                      inverses + first);
  });
  format_.factors = factors;
  format_.inverse_factors = inverses;
  packed_left_.words = nullptr;
  return {nullptr, 0, column_scales_.reserve(panels * kPanelColumns),
          column_sums_.reserve(panels * kPanelColumns)};
}

// The packer's scratch. Integers take up to a panel's lines side by side, and the others one.
Index Product::packing_floats() const {
  return (format_.factors ? kPanelColumns : 1) * depth_of(format_);
}

void Product::multiply_block(const Block& block, Rows out, bool accumulate, float* scratch) const {
  const Index column = block.first_panel * kPanelColumns;
  const float* bias = matrix_->bias();
  const Output output{.data = out.data,
                      .stride = out.stride,
                      .columns = matrix_->columns() - column,
                      .bias = bias ? bias + column : nullptr,
                      .accumulate = accumulate};
  kernels_.multiply(format_, packed_left_, matrix_->packed(), block, output,
                    reinterpret_cast<Word*>(scratch));
}

void Product::multiply_panel(Index row, Index panel, float* out) const {
  float scratch[kPanelColumns];
  multiply_block({row, 1, panel, 1}, {out, 1, kPanelColumns}, false, scratch);
}

Index Product::left_words(Index rows) const {
  const Index lines = std::max(packed_rows(left_.main, rows), packed_rows(left_.tail, rows));
  return round_up(lines, kernels_.tuning.tile_rows) * kernels_.row_words(format_);
}

// Calls use(operand, the range of its chunks) for a side's main part, and for its tail.
template <class Use>
void Product::for_both_parts(const Side& side, Index lines, const Use& use) const {
  use(side.main, PackRange{0, lines, 0, main_chunks_, 0});
  const Index rest = format_.chunks - main_chunks_;
  if (rest > 0) use(side.tail, PackRange{0, lines, 0, rest, main_chunks_});
}

void Product::pack_left(Executor& executor) {
  packed_left_.words = left_memory_.reserve(left_words(rows_));
  const Index depth = std::max<Index>(depth_of(format_), 1);
  for_both_parts(left_, rows_, [&](const Operand& x, const PackRange& all) {
    const auto pack = [&](const PackRange& range, float* scratch) {
      kernels_.pack_left(x, format_, range, packed_left_, scratch);
    };
    if (!x.transposed) {
      share_out(executor, all, ceil_div(kTaskValues, depth), depth, depth, pack);
    } else if (format_.factors) {
      share_out(executor, all, kOwnRows, depth, packing_floats(), pack);
    } else {
      share_out(executor, all, kTaskColumns, kTaskRows / chunk_channels(format_.dtype), 0, pack);
    }
  });
}

PackedRight Product::pack_right(Executor& executor, const Side& right, Index panels,
                                PackedRight packed) {
  packed.plane_words = plane_words(format_, panels, kernels_.tuning.planes);
  packed.words = right_memory_.reserve(kernels_.tuning.planes * packed.plane_words);
  for_both_parts(right, panels * kPanelColumns, [&](const Operand& x, const PackRange& all) {
    const auto pack = [&](const PackRange& range, float* scratch) {
      kernels_.pack_right(x, format_, range, packed, scratch);
    };
    const Index chunk = chunk_channels(format_.dtype);
    if (format_.factors) {
      share_out(executor, all, kPanelColumns, format_.chunks + 1, packing_floats(), pack);
    } else if (x.transposed) {
      share_out(executor, all, kTaskRows, kTaskColumns / chunk, 0, pack);
    } else {
      share_out(executor, all, kTaskColumns, kTaskRows / chunk, 0, pack);
    }
  });
  return packed;
}

// Each task first packs its own part of a side that has no words yet.
void Product::run(Executor& executor, const BlockPlan& plan, const PackedRight& packed_right,
                  const Side& right, const Output& output) const {
  const Index planes = kernels_.tuning.planes, plane = plane_words(format_, plan.panels, planes);
  const Index own_words = !packed_left_.words   ? left_words(plan.rows)
                          : !packed_right.words ? planes * plane
                                                : 0;
  const auto multiply_task = [&](Index task, float* scratch) {
    Word* const own = reinterpret_cast<Word*>(scratch);
    scratch += own_words;
    Block block = plan.block_at(task);
    const Output part = part_of(output, block);
    PackedLeft a = packed_left_;
    PackedRight b = packed_right;
    if (!a.words) {
      a = {own, a.rows + block.first_row};
      for_both_parts(left_, block.rows, [&](const Operand& x, const PackRange& all) {
        kernels_.pack_left(some_rows(x, block.first_row, block.rows), format_, all, a, scratch);
      });
      block.first_row = 0;
    } else if (!b.words) {
      const Index first = block.first_panel * kPanelColumns, lines = block.panels * kPanelColumns;
      b = b.scales ? PackedRight{own, plane, b.scales + first, b.sums + first}
                   : PackedRight{own, plane};
      for_both_parts(right, lines, [&](const Operand& x, const PackRange& all) {
        kernels_.pack_right(some_columns(x, first, std::min(lines, part.columns)), format_, all, b,
                            scratch);
      });
      block.first_panel = 0;
    }
    kernels_.multiply(format_, a, b, block, part, reinterpret_cast<Word*>(scratch));
  };
  executor.run_reading(
      plan.whole.panels * panel_bytes(), plan.tasks(),
      own_words + std::max(plan.block_floats(), own_words > 0 ? packing_floats() : 0),
      multiply_task);
}

}  // namespace gptkern::cpu
