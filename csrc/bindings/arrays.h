// NumPy's arrays of any number of axes, as the matrices that kernels take.
#pragma once

#include "bindings/arguments.h"

namespace gptkern::bindings {

using Axes = std::vector<Index>;

// The first so many axes, or with a negative number, all but so many.
inline Axes first_axes(const Axes& shape, Index count) {
  return {shape.begin(),
          shape.begin() + (count < 0 ? std::max<Index>(std::ssize(shape) + count, 0) : count)};
}

inline Axes with_axis(Axes shape, Index size) {
  shape.push_back(size);
  return shape;
}

inline Index size_of(const Axes& shape, Index dropped = 0) {
  const auto end = shape.end() - std::min<Index>(dropped, std::ssize(shape));
  return std::accumulate(shape.begin(), end, Index{1}, std::multiplies{});
}

inline py::tuple as_tuple(const Axes& shape) { return py::tuple(py::cast(shape)); }

// What an error says of an argument.
struct Named {
  const char* name;
  Axes shape;
};

// A contiguous array. Its last axis gives the columns, and all the others the rows.
struct Dense : Named {
  Matrix matrix;
};

// The matrices along an array's last two axes, where they lie. A vector is one row.
struct Stack : Named {
  MaybeTransposed first;
  Axes steps;  // along each axis, in floats
};

// For each index into `batch`, in order, the place in an array that broadcasts to it. That array's
// last two axes are not the batch's.
inline std::vector<Index> broadcast_places(const Axes& batch, const Axes& shape,
                                           const Axes& steps) {
  std::vector<Index> places(size_of(batch));
  const Index axes = std::ssize(shape) - 2;
  for (Index back = 1, done = 1; back <= std::ssize(batch) && !places.empty(); ++back) {
    const Index step = back <= axes && shape[axes - back] > 1 ? steps[axes - back] : 0;
    const Index end = done * batch.end()[-back];
    for (Index i = done; i < end; ++i) places[i] = places[i - done] + step;
    done = end;
  }
  return places;
}

inline py::array array_at(py::handle value) { return py::reinterpret_borrow<py::array>(value); }
inline Axes shape_of(const py::array& x) { return {x.shape(), x.shape() + x.ndim()}; }

template <class T>
inline bool is_aligned(py::handle value) {
  return py::array_t<T, 0>::check_(value) &&
         (array_at(value).flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_) != 0;
}

template <class T, int Order = py::array::c_style>
inline bool is_dense(py::handle value) {
  return is_aligned<T>(value) && (array_at(value).flags() & Order) != 0;
}

// NumPy calls every empty array aligned.
inline float* data_of(const py::array& x) {
  return reinterpret_cast<float*>(reinterpret_cast<std::uintptr_t>(x.data()) & ~std::uintptr_t{3});
}

inline Dense dense_in(const char* name, const py::array& x) {
  Dense found{{name, shape_of(x)}, {}};
  const Axes& shape = found.shape;
  found.matrix = host_matrix(data_of(x), size_of(shape, 1), shape.empty() ? 1 : shape.back());
  return found;
}

inline std::optional<Stack> stack_in(const char* name, const py::array& x) {
  Stack found{{name, shape_of(x)}, {}, {x.strides(), x.strides() + x.ndim()}};
  for (Index& step : found.steps) step /= Index{sizeof(float)};
  const Index axes = x.ndim();
  const Index rows = axes > 1 ? found.shape[axes - 2] : 1;
  const Index columns = axes > 0 ? found.shape.back() : 1;
  // An axis of one value has no step that matters, and an empty array has none at all.
  const bool empty = x.size() == 0;
  const Index down = rows > 1 && !empty ? found.steps[axes - 2] : columns;
  const Index across = columns > 1 && !empty ? found.steps.back() : 1;
  if (across == 1 && down >= columns) {
    found.first = Matrix{data_of(x), rows, columns, down};
  } else if ((down == 1 || rows == 1) && across >= rows) {
    found.first = transposed(Matrix{data_of(x), columns, rows, across});
  } else {
    return std::nullopt;
  }
  return found;
}

// It compares only where each begins and ends.
inline bool may_overlap(const py::array& one, const py::array& other) {
  const auto extent = [](const py::array& x) {
    auto begin = reinterpret_cast<std::intptr_t>(x.data()), end = begin + x.itemsize();
    for (Index axis = 0; axis < x.ndim(); ++axis) {
      const Index reach = (x.shape()[axis] - 1) * x.strides()[axis];
      (reach < 0 ? begin : end) += reach;
    }
    return std::pair(begin, end);
  };
  if (one.size() == 0 || other.size() == 0) return false;
  const auto [begin, end] = extent(one);
  const auto [other_begin, other_end] = extent(other);
  return begin < other_end && other_begin < end;
}

}  // namespace gptkern::bindings
