// A pool whose threads hand over in well under a microsecond, since a token takes some 60 rounds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "core/types.h"

namespace gptkern::cpu {

class ThreadPool {
 public:
  // The caller counts as one of the threads. The others start when first needed.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  // Those that rounds may use. The rest are left to sleep.
  int threads() const { return in_use_; }
  void use_at_most(int threads) { in_use_ = std::min(threads, threads_); }

  // One round: calls body(task, thread) for each task, in any order, and returns when all have
  // ended. Only the first `tasks` threads take part, each starting on a run of consecutive tasks.
  // An exception cancels the rest, and comes out here.
  template <class Body>
  void run(Index tasks, const Body& body) {
    run(tasks, &body, [](const void* closure, Index task, int thread) {
      (*static_cast<const Body*>(closure))(task, thread);
    });
  }

 private:
  using Function = void (*)(const void*, Index, int);
  class Workers;

  void run(Index tasks, const void* closure, Function function);
  void abandon_after_fork();

  int threads_, in_use_;
  std::uint32_t forks_ = 0;
  std::unique_ptr<Workers> workers_;
};

}  // namespace gptkern::cpu
