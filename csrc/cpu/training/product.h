// Products of float32 arrays, which may be transposed, through the one matmul.
//
// Each side is packed just before its use, into memory that the next product takes over. So the
// packed form stays in the cache, and there is no second copy of the model to keep up to date.
#pragma once

#include "core/parameters.h"
#include "cpu/training/workers.h"

namespace gptkern::cpu {

inline Operand operand(ConstRows x, Index columns) { return {x.data, x.count, columns, x.stride}; }
inline Operand operand(const Parameter& p) { return {p.values, p.rows, p.columns, p.columns}; }

inline Operand transposed(Operand x) {
  x.transposed = !x.transposed;
  return x;
}

// It keeps both sides until they are set again, so that one can serve several products.
class ArrayProduct {
 public:
  explicit ArrayProduct(Workers workers) : workers_(workers) {}

  void set_left(const Operand& a, DType dtype);
  void set_right(const Operand& b, DType dtype);
  // out = left @ right + bias, or with `accumulate` out += that. `bias` may be null.
  void multiply(Rows out, bool accumulate = false, const float* bias = nullptr) const;

  void multiply(const Operand& a, const Operand& b, DType dtype, Rows out, bool accumulate = false,
                const float* bias = nullptr) {
    set_left(a, dtype);
    set_right(b, dtype);
    multiply(out, accumulate, bias);
  }

 private:
  Workers workers_;
  Index rows_ = 0, columns_ = 0;
  PackedView right_{};
  Scratch<Word> left_words_, right_words_;
  Scratch<RowFacts> facts_;  // all zero
};

}  // namespace gptkern::cpu
