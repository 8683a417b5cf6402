// Products of float32 arrays, which may be transposed, through the one matmul.
//
// Each side is packed just before its use, into memory that the next product takes over. So the
// packed form stays in the cache, and there is no second copy of the model to keep up to date.
#pragma once

#include "cpu/rows.h"

namespace gptkern::cpu {

inline Operand operand(const MaybeTransposed& x) {
  return {rows_of(x.stored).data, x.stored.rows, x.stored.columns, x.stored.stride, x.transposed};
}

inline Operand transposed(Operand x) {
  x.transposed = !x.transposed;
  return x;
}

// One side of a product. A `tail` goes on along the depth where `main` ends, so that with one on
// both sides, the product is left.main @ right.main + left.tail @ right.tail.
struct Factor {
  Factor(const Operand& first, const Operand& second = {}) : main(first), tail(second) {}
  Operand main, tail;
};

class ArrayProduct {
 public:
  explicit ArrayProduct(Executor& executor) : executor_(executor) {}

  // It serves every product until it is set again, and must not change meanwhile.
  void set_left(const Factor& left, DType dtype);
  // out = left @ right + bias, or with `accumulate` out += that. `bias` may be null.
  void multiply(const Factor& right, Rows out, bool accumulate = false,
                const float* bias = nullptr);

  void multiply(const Factor& left, const Factor& right, DType dtype, Rows out,
                bool accumulate = false, const float* bias = nullptr) {
    set_left(left, dtype);
    multiply(right, out, accumulate, bias);
  }

 private:
  void multiply_by_columns(const Factor& right, const Output& output);
  void multiply_by_rows(const Factor& right, const Output& output);
  void multiply_by_blocks(const Factor& right, const Output& output);
  Inputs pack_all_left();
  PackedView pack_all_right(const Factor& right);
  Index left_words(Index rows) const;
  PackedView right_layout(Index columns) const;

  Executor& executor_;
  Factor left_{Operand{}};
  bool left_is_packed_ = false;
  DType dtype_ = DType::float32;
  Index main_chunks_ = 0, chunks_ = 0;  // of depth: without the tail, and with it
  Scratch<Word> shared_left_, shared_right_;
  Scratch<RowFacts> facts_;  // all zero
};

}  // namespace gptkern::cpu
