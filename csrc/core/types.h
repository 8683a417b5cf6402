// The plain types that every layer shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace gptkern {

// 64 bits everywhere: 42 x 1,024 x 50,257 logits already pass 2^31.
using Index = std::int64_t;
using Token = std::int32_t;

// Keys and values are stored in pages of this many positions.
constexpr Index kPagePositions = 64;

enum class DType { float32, int16, bfloat16, int8 };
enum class Activation { none, gelu_tanh, gelu_erf };

// A float32 matrix in host memory. Strides are in bytes and the data may be unaligned, so that a
// transposed view of a mapped checkpoint is packed without a copy.
struct MatrixView {
  const std::byte* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 0;
  Index column_stride = 0;

  MatrixView transposed() const { return {data, columns, rows, column_stride, row_stride}; }

  void copy_to(float* out) const {
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) {
        std::memcpy(out++, data + row * row_stride + column * column_stride, sizeof(float));
      }
    }
  }
};

// A LayerNorm's parameters, in host memory.
struct NormView {
  const float* scale = nullptr;
  const float* shift = nullptr;
  float eps = 0;
};

// What the head says of one target token. Logarithms are natural.
struct TokenScore {
  float logprob;
  std::int32_t rank;  // 1 + the number of logits above the target's
  float entropy;
  float marked_logprob;  // of all marked tokens together; -inf when there are none
};

}  // namespace gptkern
