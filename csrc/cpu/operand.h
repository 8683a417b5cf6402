// Views of a side of a product.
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

inline Index row_count(const Operand& x) { return x.transposed ? x.columns : x.rows; }
inline Index column_count(const Operand& x) { return row_count(transposed(x)); }

inline Operand some_rows(Operand x, Index first, Index count) {
  (x.transposed ? x.columns : x.rows) = count;
  x.data += x.transposed ? first : first * x.stride;
  if (x.centre && x.transposed) x.centre += first;
  return x;
}

inline Operand some_columns(const Operand& x, Index first, Index count) {
  return transposed(some_rows(transposed(x), first, count));
}

}  // namespace gptkern::cpu
