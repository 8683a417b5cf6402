// Times each task of each round, for bench/ to replay on more threads than the machine has.
// Only a build with GPTKERN_RECORD_ROUNDS has it.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "cpu/thread_pool.h"

namespace gptkern::cpu {

// While one lives, it records the rounds that its thread starts.
class Recording {
 public:
  struct Round {
    double gap;  // seconds of serial work since the round before
    double seconds;
    Index bytes;
    std::vector<double> task_seconds;
    std::vector<int> task_threads;
  };

  // With `alone`, the caller runs every task, though they are still cut for all the pool's threads.
  explicit Recording(bool alone);
  ~Recording();
  Recording(const Recording&) = delete;

  static Recording* current();  // or null

  void run(ThreadPool& pool, Index tasks, Index bytes, const std::function<void(Index, int)>& body);
  // The last has no tasks: its gap is the serial work at the end.
  std::vector<Round> finish();

 private:
  bool alone_;
  Recording* outer_;
  std::chrono::steady_clock::time_point last_end_;
  std::vector<Round> rounds_;
};

}  // namespace gptkern::cpu
