// Leaving Python for a long call, and coming back into it meanwhile.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "core/interrupt.h"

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

// This thread's state while it is without the GIL, and otherwise null. PyGILState_Ensure cannot
// stand in for it: that crashes once Python has gone, where PyEval_RestoreThread ends the thread.
inline thread_local PyThreadState* released_state = nullptr;

inline void release_gil() { released_state = PyEval_SaveThread(); }

inline void retake_gil() {
  unless_exiting([] { PyEval_RestoreThread(std::exchange(released_state, nullptr)); });
}

// Lets other Python threads run for as long as it lives. On the main thread, Ctrl-C ends the work.
class Released {
 public:
  Released();
  ~Released() { retake_gil(); }

 private:
  std::optional<InterruptScope> interruptible_;
};

// Holds the GIL for as long as it lives, on a thread that came from Python.
class Acquired {
 public:
  Acquired() {
    if (was_released_) retake_gil();
  }
  ~Acquired() {
    if (was_released_) release_gil();
  }
  Acquired(const Acquired&) = delete;

 private:
  bool was_released_ = released_state != nullptr;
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
