// How the CPU lays out a Matrix: as rows of float32.
#pragma once

#include "core/problems.h"
#include "cpu/executor.h"

namespace gptkern::cpu {

inline Rows rows_of(const Matrix& x) { return {static_cast<float*>(x.data), x.rows, x.stride}; }

// An odd number of cache lines, so that a tile's rows do not all fall in one set of the cache.
constexpr Index row_stride(Index columns) { return round_up(columns, 32) + 16; }

inline Rows reserve_rows(Scratch<float>& memory, Index rows, Index columns) {
  return {memory.reserve(rows * row_stride(columns)), rows, row_stride(columns)};
}

inline DropoutRate dropout_rate(const Dropout& dropout) {
  return {static_cast<std::uint32_t>(dropout.rate * 0x1p24),
          static_cast<float>(1 / (1 - dropout.rate))};
}

}  // namespace gptkern::cpu
