// Drives kernels/transposed.h: the product by the transpose of a packed float32 matrix.
#pragma once

#include <vector>

#include "cpu/packed_matrix.h"

namespace gptkern::cpu {

// It keeps only memory from one call to the next.
class TransposedProduct {
 public:
  // out = x @ matrix^T. The matrix's bias and norm play no part.
  void multiply(Executor& executor, ConstRows x, const PackedMatrix& matrix, Rows out);

 private:
  void cut_into_pieces(Executor& executor, ConstRows x, const PackedMatrix& matrix);

  Scratch<float> memory_;
  std::vector<const float*> pieces_;
};

}  // namespace gptkern::cpu
