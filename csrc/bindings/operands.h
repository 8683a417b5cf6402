// The arguments of a call of gptkern.ops, just as the user gave them, and its results.
//
// A call should cost a microsecond, so the usual values are taken here at a glance: float32 arrays,
// and plain numbers within their bounds. Any other goes to ops/_operands.py, which converts it or
// says what is wrong with it.
#pragma once

#include <cfloat>

#include "bindings/ops.h"
#include "cpu/device.h"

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
  const auto end = shape.end() - std::min(dropped, std::ssize(shape));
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

class Operands {
 public:
  Operands(const char* kernel, const Needs& needs, py::handle threads, py::handle device)
      : kernel_(kernel), needs_(needs) {
    inputs_.reserve(5);
    results_.reserve(3);
    threads_ = threads.is_none() ? cpu::default_threads()
                                 : int(integer("threads", threads, 1, cpu::kMaxThreads));
    if (is_text(device, "cpu")) return;
    device_ =
        ask(needs.flushes_subnormals ? "training_device" : "device", device).cast<std::string>();
  }

  const std::string& device() const { return device_; }

  // Options.

  std::uint64_t integer(const char* name, py::handle value, Index least, std::uint64_t most) const {
    int overflow = 0;
    const long long given =
        PyLong_CheckExact(value.ptr()) ? PyLong_AsLongLongAndOverflow(value.ptr(), &overflow) : -1;
    if (given >= least && std::uint64_t(given) <= most) return given;
    return ask("integer", label(name), value, least, most).cast<std::uint64_t>();
  }

  double number(const char* name, py::handle value, double least = -HUGE_VAL) const {
    const double given = glance(value);
    if (given >= least && std::abs(given) <= FLT_MAX) return given;
    return ask("number", label(name), value, least).cast<double>();
  }

  // From 0 to below 1.
  double fraction(const char* name, py::handle value) const {
    const double given = glance(value);
    if (given >= 0 && given <= 1 && float(given) < 1) return given;
    return ask("fraction", label(name), value).cast<double>();
  }

  std::pair<double, double> betas(py::handle value) const {
    py::object pair = py::reinterpret_borrow<py::object>(value);
    if (!PyTuple_CheckExact(pair.ptr()) || py::len(pair) != 2) {
      pair = ask("betas", label("betas"), value);
    }
    return {fraction("betas[0]", PyTuple_GET_ITEM(pair.ptr(), 0)),
            fraction("betas[1]", PyTuple_GET_ITEM(pair.ptr(), 1))};
  }

  bool flag(const char* name, py::handle value) const {
    return PyBool_Check(value.ptr()) ? value.ptr() == Py_True
                                     : ask("flag", label(name), value).cast<bool>();
  }

  // What the value stands for. A null text is None.
  template <class T>
  T choice(const char* name, py::handle value,
           std::initializer_list<std::pair<const char*, T>> meanings) const {
    for (const auto& [text, meaning] : meanings) {
      if (text ? is_text(value, text) : value.is_none()) return meaning;
    }
    py::list allowed;
    for (const auto& each : meanings) allowed.append(each.first);
    ask("choice", label(name), value, allowed);
    throw std::invalid_argument("there is no such choice");
  }

  // Inputs, which live as long as this does.

  Dense floats(const char* name, py::handle value, Index axes = 0) {
    const py::array array = is_dense<float>(value) && array_at(value).ndim() >= axes
                                ? array_at(value)
                                : converted<float>(ask("floats", label(name), value, axes));
    inputs_.push_back(array);
    return dense_in(name, array);
  }

  // One with the shape of another, or with a shape that follows from that.
  Matrix like(const char* name, py::handle value, const Named& other, const Axes& wanted) {
    const Dense x = floats(name, value);
    if (x.shape != wanted) refuse(other, x, as_tuple(wanted));
    return x.matrix;
  }
  Matrix like(const char* name, py::handle value, const Named& other) {
    return like(name, value, other, other.shape);
  }
  Matrix per_column(const char* name, py::handle value, const Named& other) {
    return like(name, value, other, {other.shape.back()});
  }

  // It is copied only if neither its rows nor its columns are contiguous, or if it must be `dense`.
  // If `joined`, all its matrices are the rows of one.
  Stack stack(const char* name, py::handle value, Index axes, bool dense = false,
              bool joined = false) {
    py::object given = py::reinterpret_borrow<py::object>(value);
    if (!is_aligned<float>(given) || array_at(given).ndim() < axes) {
      given = ask("strided_floats", label(name), value, axes);
    }
    joined = joined && array_at(given).ndim() > 2;
    if (!dense && !joined && is_aligned<float>(given)) {
      if (std::optional<Stack> found = stack_in(name, array_at(given))) {
        inputs_.push_back(array_at(given));
        return std::move(*found);
      }
    }
    const Matrix rows = floats(name, given).matrix;
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a dense array is always a stack
    Stack found = stack_in(name, inputs_.back()).value();
    if (joined) found.first = rows;
    return found;
  }

  // A number for each of another's places, or one for them all.
  std::vector<float> one_or_each(const char* name, py::handle value, const Named& other) {
    const double one = glance(value);
    if (std::abs(one) <= FLT_MAX) return std::vector<float>(size_of(other.shape), float(one));
    const Dense x = floats(name, value);
    const auto* each = static_cast<const float*>(x.matrix.data);
    if (x.shape.empty()) return std::vector<float>(size_of(other.shape), *each);
    if (x.shape != other.shape) refuse(other, x, as_tuple(other.shape));
    return {each, each + x.matrix.size()};
  }

  // A copy, so that another thread cannot change an id after it has been checked.
  std::vector<Token> ids_per_row(const char* name, py::handle value, Index end, const Named& of) {
    std::vector<Token> ids;
    if (!read_ids<std::int64_t>(value, end, ids) && !read_ids<Token>(value, end, ids)) {
      value = kept_ = ask("token_ids", label(name), value, end);
      require(read_ids<Token>(value, end, ids), "an id is outside the matrix");
    }
    const Named given{name, shape_of(array_at(value))};
    const Axes wanted = first_axes(of.shape, -1);
    if (given.shape != wanted) refuse(of, given, as_tuple(wanted));
    return ids;
  }

  // Contiguous, with two or more axes. The last is whole, and each other is whole or 1.
  py::array mask(py::handle value, const Axes& scores) {
    const auto fits = [&](py::handle given) {
      if (!is_dense<bool>(given)) return false;
      const Axes shape = shape_of(array_at(given));
      return shape.size() >= 2 && shape.size() <= scores.size() && shape.back() == scores.back() &&
             std::equal(shape.rbegin(), shape.rend(), scores.rbegin(),
                        [](Index own, Index whole) { return own == 1 || own == whole; });
    };
    if (!fits(value)) {
      value = kept_ = ask("stored_mask", label("mask"), value, as_tuple(scores));
      require(fits(value), "the mask does not fit");
    }
    inputs_.push_back(array_at(value));
    return inputs_.back();
  }

  [[noreturn]] void refuse(const Named& first, const Named& second, py::handle wanted) const {
    throw py::value_error(py::str("{0}: {1} has shape {2} but {3} has shape {4}; {3} should be {5}")
                              .format(kernel_, first.name, as_tuple(first.shape), second.name,
                                      as_tuple(second.shape), wanted));
  }

  // Results, which come after all the inputs.

  void expect_results(py::handle out, Index count) {
    several_ = count > 1;
    out_ = py::reinterpret_borrow<py::object>(out);
    if (several_ && !out.is_none() &&
        !(PyTuple_CheckExact(out.ptr()) && py::len(out) == size_t(count))) {
      out_ = ask("several_outs", label("out"), out, count);
    }
  }

  // Where the next one is written: the caller's array if the kernel can use that, or else a new
  // one. It may be the very memory of an input that the kernel `replaces` in place.
  Matrix result(const Axes& shape, const Matrix& replaces = {}) {
    return dense_in("", next_result<py::array::c_style>(shape, replaces)).matrix;
  }

  // The same for a matrix that the kernel writes as its transpose.
  Matrix transposed_result(const Axes& shape) {
    return host_matrix(data_of(next_result<py::array::f_style>(shape, {})), shape[1], shape[0]);
  }

  Matrix only_result(py::handle out, const Axes& shape, const Matrix& replaces = {}) {
    expect_results(out, 1);
    return result(shape, replaces);
  }

  // Calls body(call) without the GIL, and gives the results. An array without columns may have any
  // number of rows, so it does not if they are all empty.
  template <class Body>
  py::object run(const Body& body) {
    const auto is_empty = [](const Result& each) { return array_at(each.written).size() == 0; };
    const bool idle = !results_.empty() && std::ranges::all_of(results_, is_empty);
    Index values = 0;
    for (const py::array& each : inputs_) values += each.size();
    for (const Result& each : results_) values += array_at(each.written).size();
    run_kernel(device_, threads_, needs_, values <= 256, [&](KernelCall& call) {
      if (!idle) body(call);
    });
    for (const Result& each : results_) {
      if (each.target && !each.target.is(each.written)) ask("copy", each.target, each.written);
    }
    if (results_.empty()) return py::none();
    if (results_.size() == 1) return results_[0].returned;
    if (results_.size() == 2) return py::make_tuple(results_[0].returned, results_[1].returned);
    return py::make_tuple(results_[0].returned, results_[1].returned, results_[2].returned);
  }

 private:
  template <class... Arguments>
  static py::object ask(const char* function, const Arguments&... arguments) {
    static py::handle module;  // never released. The GIL guards it, where a lock could deadlock
    if (!module) module = py::module_::import("gptkern.ops._operands").release();
    return call_python(module.attr(function), arguments...);
  }

  struct Result {
    py::object returned, written;
    py::object target;  // none, or the caller's `out` as an array
  };

  std::string label(const char* name) const { return std::string(kernel_) + ": " + name; }

  static bool is_text(py::handle value, const char* text) {
    return PyUnicode_Check(value.ptr()) && PyUnicode_CompareWithASCIIString(value.ptr(), text) == 0;
  }

  // NaN for anything but a float or a small int.
  static double glance(py::handle value) {
    if (PyFloat_CheckExact(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
    if (!PyLong_CheckExact(value.ptr())) return NAN;
    int overflow = 0;
    const long given = PyLong_AsLongAndOverflow(value.ptr(), &overflow);
    return overflow != 0 ? NAN : double(given);
  }

  static py::array array_at(py::handle value) { return py::reinterpret_borrow<py::array>(value); }
  static Axes shape_of(const py::array& x) { return {x.shape(), x.shape() + x.ndim()}; }

  template <class T>
  static bool is_aligned(py::handle value) {
    return py::array_t<T, 0>::check_(value) &&
           (array_at(value).flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_) != 0;
  }

  template <class T, int Order = py::array::c_style>
  static bool is_dense(py::handle value) {
    return is_aligned<T>(value) && (array_at(value).flags() & Order) != 0;
  }

  template <class T>
  static py::array converted(const py::object& value) {
    require(is_dense<T>(value), "an array was not converted");
    return array_at(value);
  }

  // NumPy calls every empty array aligned.
  static float* data_of(const py::array& x) {
    return reinterpret_cast<float*>(reinterpret_cast<std::uintptr_t>(x.data()) &
                                    ~std::uintptr_t{3});
  }

  static Dense dense_in(const char* name, const py::array& x) {
    Dense found{{name, shape_of(x)}, {}};
    const Axes& shape = found.shape;
    found.matrix = host_matrix(data_of(x), size_of(shape, 1), shape.empty() ? 1 : shape.back());
    return found;
  }

  static std::optional<Stack> stack_in(const char* name, const py::array& x) {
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

  template <class T>
  static bool read_ids(py::handle value, Index end, std::vector<Token>& ids) {
    if (!is_dense<T>(value)) return false;
    const auto* given = static_cast<const T*>(array_at(value).data());
    ids.resize(array_at(value).size());
    for (Token& id : ids) {
      const T read = *given++;
      if (read < 0 || read >= end) return false;
      id = Token(read);
    }
    return true;
  }

  // Whether the bytes from the first to the last of each do.
  static bool may_overlap(const py::array& one, const py::array& other) {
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

  bool overlaps_inputs(const py::array& out, const Matrix& replaces) const {
    const auto count = std::ranges::count_if(
        inputs_, [&](const py::array& given) { return may_overlap(out, given); });
    return count > (replaces.data == out.data() ? 1 : 0);
  }

  template <int Order>
  py::array next_result(const Axes& shape, const Matrix& replaces) {
    const Index index = std::ssize(results_);
    Result next;
    next.returned = several_ && !out_.is_none()
                        ? py::reinterpret_borrow<py::object>(PyTuple_GET_ITEM(out_.ptr(), index))
                        : out_;
    if (!next.returned.is_none()) {
      next.target = target(next.returned, shape, index);
      if (is_dense<float, Order>(next.target) &&
          !overlaps_inputs(array_at(next.target), replaces)) {
        next.written = next.target;
      }
    }
    if (!next.written) next.written = py::array_t<float, Order>(shape);
    if (!next.target) next.returned = next.written;
    return array_at(results_.emplace_back(std::move(next)).written);
  }

  py::object target(const py::object& out, const Axes& shape, Index index) const {
    const auto name = [&](Index i) { return several_ ? "out[" + std::to_string(i) + "]" : "out"; };
    const auto fits = [&](py::handle given) {
      return Strided::check_(given) && array_at(given).writeable() &&
             std::ranges::equal(std::span(array_at(given).shape(), array_at(given).ndim()), shape);
    };
    py::object found = out;
    // Only a strided array can overlap itself.
    if (!fits(found) || !(array_at(found).flags() & (py::array::c_style | py::array::f_style))) {
      found = ask("writeable", label(name(index).c_str()), out, as_tuple(shape));
      require(fits(found), "an output does not fit");
    }
    for (Index i = 0; i < index; ++i) {
      const py::object& earlier = results_[i].target;
      if (earlier && may_overlap(array_at(earlier), array_at(found))) {
        ask("require_apart", label(name(i).c_str()), earlier, name(index), found);
      }
    }
    return found;
  }

  const char* kernel_;
  Needs needs_;
  int threads_ = 1;
  std::string device_ = "cpu";
  std::vector<py::array> inputs_;
  py::object out_, kept_;
  bool several_ = false;
  std::vector<Result> results_;
};

}  // namespace gptkern::bindings
