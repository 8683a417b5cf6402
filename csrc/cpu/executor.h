// What every parallel step needs: the kernels, the threads, and scratch memory for each thread.
#pragma once

#include <algorithm>
#include <optional>
#include <type_traits>

#include "core/errors.h"
#include "cpu/device.h"
#include "cpu/dispatch.h"
#include "cpu/memory.h"
#include "cpu/subnormals.h"
#include "cpu/thread_pool.h"
#include "system/cores.h"

#ifdef GPTKERN_RECORD_ROUNDS
#include "cpu/recording.h"
#endif

namespace gptkern::cpu {

// Rows of floats that belong to someone else.
template <class Float>
struct RowsOf {
  Float* data;
  Index count;
  Index stride;

  Float* operator[](Index row) const { return data + row * stride; }
  operator RowsOf<const Float>() const
    requires(!std::is_const_v<Float>)
  {
    return {data, count, stride};
  }
};
using Rows = RowsOf<float>;
using ConstRows = RowsOf<const float>;

class Executor {
 public:
  explicit Executor(int threads) : pool_(threads) {
    require(threads >= 1 && threads <= kMaxThreads, "the number of threads is out of range");
  }

  const Kernels& kernels = active_kernels();
  // Training sets it. It holds for every task, so the threads still change no bit.
  bool flushes_subnormals = false;

  int threads() const { return pool_.threads(); }

  // While one lives, work on few rows has only as many threads as there are performance cores. Its
  // rounds last microseconds, and all would wait for the one task of an efficiency core.
  class ForDecoding {
   public:
    ForDecoding(Executor& executor, Index rows) : pool_(executor.pool_), before_(pool_.threads()) {
#ifdef GPTKERN_RECORD_ROUNDS
      if (Recording::current()) return;  // it stands for a machine whose cores are alike
#endif
      if (rows <= kRows && executor.fast_cores_ > 0) pool_.use_at_most(executor.fast_cores_);
    }
    ~ForDecoding() { pool_.use_at_most(before_); }
    ForDecoding(const ForDecoding&) = delete;

   private:
    static constexpr Index kRows = 8;  // the check of one sequence's draft

    ThreadPool& pool_;
    int before_;
  };

  // Calls body(task, scratch), with `floats` of scratch that no other thread uses meanwhile.
  template <class Body>
  void run(Index tasks, Index floats, const Body& body) {
    run_reading(0, tasks, floats, body);
  }

  // The same, for tasks that together read `bytes` of weights or pages. Only a Recording asks.
  template <class Body>
  void run_reading([[maybe_unused]] Index bytes, Index tasks, Index floats, const Body& body) {
    const Index stride = round_up(floats, 32);
    float* scratch = scratch_.reserve(stride * std::min<Index>(tasks, threads()));
    const auto with_scratch = [&body, scratch, stride, flush = flushes_subnormals](Index task,
                                                                                   int thread) {
      std::optional<FlushSubnormals> flushing;
      if (flush) flushing.emplace();
      body(task, scratch + thread * stride);
    };
#ifdef GPTKERN_RECORD_ROUNDS
    if (Recording* recording = Recording::current()) {
      return recording->run(pool_, tasks, bytes, std::cref(with_scratch));
    }
#endif
    pool_.run(tasks, with_scratch);
  }

  // Calls body(row, scratch) for each row. Less than a microsecond's work is not worth a task.
  template <class Body>
  void for_rows(Index rows, Index width, Index floats, const Body& body) {
    const Index grain = ceil_div(8192, std::max<Index>(width, 1));
    run(ceil_div(rows, grain), floats, [&](Index task, float* scratch) {
      const Index end = std::min(rows, (task + 1) * grain);
      for (Index row = task * grain; row < end; ++row) body(row, scratch);
    });
  }

  // The same without scratch: calls body(row).
  template <class Body>
  void for_rows(Index rows, Index width, const Body& body) {
    for_rows(rows, width, 0, [&](Index row, float*) { body(row); });
  }

 private:
  ThreadPool pool_;
  const int fast_cores_ = system::cores().fast;
  Scratch<float> scratch_;
};

}  // namespace gptkern::cpu
