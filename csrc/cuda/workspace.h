// The memory of a forward pass, on the GPU.
#pragma once

#include <array>

#include "core/shape.h"
#include "cuda/batch.h"
#include "cuda/matrix.h"

namespace gptkern::cuda {

inline Matrix matrix_of(const Activations& x) {
  return {x.data, x.rows, static_cast<int>(x.columns), static_cast<int>(x.stride), x.dtype};
}

class CudaWorkspace final : public Workspace {
 public:
  CudaWorkspace(cuda::Stream& stream, const Shape& shape, DType dtype)
      : stream_(stream), shape_(shape), dtype_(dtype) {}

  const Layout& lay_out(const Batch& batch) override {
    return batch_ = upload_batch(stream_, batch_array_, batch);
  }

  Activations at(Kind kind, Index, Index rows) override {
    const bool rounded = kind == Kind::qkv || kind == Kind::attended || kind == Kind::hidden;
    const Matrix x = reserve_matrix(stream_, arrays_[static_cast<int>(kind)], rows,
                                    shape_.width(kind), rounded ? dtype_ : DType::float32);
    return {x.data, x.rows, x.columns, x.stride, x.dtype};
  }

 private:
  cuda::Stream& stream_;
  Shape shape_;
  DType dtype_;
  Array batch_array_;
  DeviceBatch batch_;
  std::array<Array, kKinds> arrays_;
};

}  // namespace gptkern::cuda
