// Shares out float32 products of plain arrays, in one round, with no side packed beforehand.
#pragma once

#include <span>

#include "cpu/rows.h"

namespace gptkern::cpu {

// For each product, how many floats past the first's its sides lie. None is a single product.
struct PlainBatch {
  std::span<const Index> left = {}, right = {};
};

// output = left @ right. The outputs of a batch follow one another.
// It cannot accumulate into more than kAccumulatedRows rows.
void multiply_plain(Executor& executor, Operand left, Operand right, const Output& output,
                    PlainBatch batch, Scratch<float>& memory);

constexpr Index kAccumulatedRows = 64;

}  // namespace gptkern::cpu
