#include "cuda/matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/errors.h"

namespace gptkern::cuda {
namespace {

constexpr Index kStagedValues = 1 << 20;  // converted on the host at a time
constexpr Index kRowsTogether = 16;       // a cache line of a transposed source

float value_at(const MatrixView& view, Index row, Index column) {
  float value;
  std::memcpy(&value, view.data + row * view.row_stride + column * view.column_stride, 4);
  return value;
}

void convert(float value, float& out) { out = value; }

// To the nearest, ties to even.
void convert(float value, BFloat16& out) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  out.bits = std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class T>
void upload_as(Stream& stream, const PaddedMatrix& matrix, const MatrixView& values,
               const float* centre) {
  const Index batch = std::min(matrix.rows, ceil_div(kStagedValues, matrix.stride));
  std::vector<T> staged(batch * matrix.stride);
  for (Index first = 0; first < matrix.rows; first += batch) {
    const Index rows = std::min(batch, matrix.rows - first);
    for (Index group = 0; group < rows; group += kRowsTogether) {
      for (Index column = 0; column < matrix.columns; ++column) {
        for (Index row = group; row < std::min(group + kRowsTogether, rows); ++row) {
          convert(value_at(values, first + row, column) - (centre ? centre[column] : 0),
                  staged[row * matrix.stride + column]);
        }
      }
    }
    stream.upload(matrix.row<T>(first), staged.data(), rows * matrix.stride * sizeof(T));
  }
}

}  // namespace

void check_dtype(DType dtype) {
  require(dtype != DType::int16,
          "dtype='int16' runs only on the CPU; with device='cuda' use 'float32' or 'bfloat16'");
  require(dtype != DType::int8,
          "dtype='int8' runs only on the CPU; with device='cuda' use 'float32' or 'bfloat16'");
}

PaddedMatrix reserve_matrix(Stream& stream, Array& array, Index rows, Index columns, DType dtype) {
  require(columns <= 1 << 28, "on the GPU, a row has at most 2**28 values");
  const Index stride = round_up(std::max<Index>(columns, 1), 64);
  void* data = array.reserve<std::byte>(stream, round_up(rows, kTile) * stride * size_of(dtype));
  return {data, rows, static_cast<int>(columns), static_cast<int>(stride), dtype};
}

PaddedMatrix upload_matrix(Stream& stream, Array& array, const MatrixView& values, DType dtype,
                           const float* centre) {
  const PaddedMatrix matrix = reserve_matrix(stream, array, values.rows, values.columns, dtype);
  upload_into(stream, matrix, values, centre);
  return matrix;
}

void upload_into(Stream& stream, const PaddedMatrix& matrix, const MatrixView& values,
                 const float* centre) {
  const auto upload = matrix.dtype == DType::float32 ? upload_as<float> : upload_as<BFloat16>;
  upload(stream, matrix, values, centre);
}

void download_matrix(Stream& stream, const PaddedMatrix& matrix, float* out) {
  const Index size = size_of(matrix.dtype);
  const auto download = [&](void* host) {
    stream.download_rows(host, matrix.data, matrix.rows, matrix.columns * size,
                         matrix.stride * size);
  };
  if (matrix.dtype == DType::float32) return download(out);
  std::vector<BFloat16> staged(matrix.rows * matrix.columns);
  download(staged.data());
  std::ranges::transform(staged, out, [](BFloat16 value) {
    return std::bit_cast<float>(std::uint32_t{value.bits} << 16);
  });
}

const float* upload_vector(Stream& stream, Array& array, const float* values, Index count) {
  float* vector = array.reserve<float>(stream, round_up(std::max<Index>(count, 1), kTile));
  if (values) stream.upload(vector, values, count * sizeof(float));
  return vector;
}

MatrixView contiguous(const float* values, Index rows, Index columns) {
  return {reinterpret_cast<const std::byte*>(values), rows, columns, 4 * columns, 4};
}

std::vector<float> mean_row(const MatrixView& view) {
  std::vector<double> sums(view.columns);
  for (Index row = 0; row < view.rows; ++row) {
    for (Index column = 0; column < view.columns; ++column) {
      sums[column] += value_at(view, row, column);
    }
  }
  for (double& sum : sums) sum /= static_cast<double>(view.rows);
  return {sums.begin(), sums.end()};
}

}  // namespace gptkern::cuda
