// Leaving Python for a long call, and coming back into it meanwhile.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <optional>
#include <thread>

#include "core/process.h"

namespace gptkern::bindings {

namespace py = pybind11;

// Runs C code of Python's that may wait for the GIL. If Python is exiting, it ends a daemon thread
// there by unwinding it, which would abort the process in our destructors. The thread stops
// instead.
template <class Call>
auto unless_exiting(const Call& call) {
  try {
    return call();
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours{1});
  }
}

// Lets other Python threads run for as long as it lives. On the main thread, Ctrl-C ends the work.
class Released {
 public:
  Released();
  ~Released() {
    unless_exiting([this] { PyEval_RestoreThread(state_); });
  }

 private:
  std::optional<InterruptScope> interruptible_;
  PyThreadState* state_;
};

// Holds the GIL for as long as it lives, on a thread that has released it.
class Acquired {
 public:
  Acquired() : state_(unless_exiting(PyGILState_Ensure)) {}
  ~Acquired() { PyGILState_Release(state_); }
  Acquired(const Acquired&) = delete;

 private:
  PyGILState_STATE state_;
};

// function(*arguments), for a thread that holds the GIL.
template <class... Arguments>
py::object call_python(const py::object& function, const Arguments&... arguments) {
  const py::tuple packed = py::make_tuple(arguments...);
  PyObject* result =
      unless_exiting([&] { return PyObject_CallObject(function.ptr(), packed.ptr()); });
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

}  // namespace gptkern::bindings
