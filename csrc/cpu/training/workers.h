// The executor, as training uses it: with subnormal numbers flushed to zero.
//
// Gradients are full of tiny probabilities times tiny factors, and some processors take a hundred
// times as long over a subnormal. Every task flushes, so the threads still change no bit.
#pragma once

#include "cpu/executor.h"
#include "cpu/training/kernels.h"
#include "cpu/workspace.h"

namespace gptkern::cpu {

// Changes this thread's arithmetic for as long as it lives.
class FlushSubnormals {
 public:
  FlushSubnormals() : saved_(control()) { set_control(saved_ | kFlush); }
  ~FlushSubnormals() { set_control(saved_); }
  FlushSubnormals(const FlushSubnormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kFlush = 0x8040;  // results, and operands too
  static std::uint64_t control() { return __builtin_ia32_stmxcsr(); }
  static void set_control(std::uint64_t bits) { __builtin_ia32_ldmxcsr(unsigned(bits)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kFlush = 1 << 24;
  static std::uint64_t control() {
    std::uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_control(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
  static constexpr std::uint64_t kFlush = 0;
  static std::uint64_t control() { return 0; }
  static void set_control(std::uint64_t) {}
#endif

  std::uint64_t saved_;
};

class Workers {
 public:
  explicit Workers(Executor& executor) : executor_(executor) {}

  const Kernels& kernels() const { return executor_.kernels; }
  const TrainingKernels& training() const { return *executor_.kernels.training; }
  int threads() const { return executor_.threads(); }

  // Calls body(task, scratch), as Executor::run does.
  template <class Body>
  void run(Index tasks, Index floats, const Body& body) const {
    executor_.run(tasks, floats, [&](Index task, float* scratch) {
      const FlushSubnormals flushing;
      body(task, scratch);
    });
  }

  // Calls body(row) for each row.
  template <class Body>
  void for_rows(Index rows, Index width, const Body& body) const {
    const Index grain = ceil_div(8192, std::max<Index>(width, 1));
    run(ceil_div(rows, grain), 0, [&](Index task, float*) {
      const Index end = std::min(rows, (task + 1) * grain);
      for (Index row = task * grain; row < end; ++row) body(row);
    });
  }

 private:
  Executor& executor_;
};

}  // namespace gptkern::cpu
