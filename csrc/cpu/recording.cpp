#include "cpu/recording.h"

#include <algorithm>
#include <utility>

namespace gptkern::cpu {
namespace {

using Clock = std::chrono::steady_clock;

thread_local Recording* current_recording = nullptr;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

Recording::Recording(bool alone)
    : alone_(alone), outer_(std::exchange(current_recording, this)), last_end_(Clock::now()) {}

Recording::~Recording() { current_recording = outer_; }

Recording* Recording::current() { return current_recording; }

void Recording::run(ThreadPool& pool, Index tasks, Index bytes,
                    const std::function<void(Index, int)>& body) {
  const double gap = seconds_since(last_end_);
  Round round{gap, 0, bytes, std::vector<double>(tasks), std::vector<int>(tasks)};
  const auto timed = [&](Index task, int thread) {
    const auto start = Clock::now();
    body(task, thread);
    round.task_seconds[task] = seconds_since(start);
    round.task_threads[task] = thread;
  };
  const auto start = Clock::now();
  if (alone_) {
    // The last share goes first, or each would find its start prefetched by the one before.
    const Index shares = std::min<Index>(tasks, pool.threads());
    for (Index share = shares; share > 0; --share) {
      for (Index task = tasks * (share - 1) / shares; task < tasks * share / shares; ++task) {
        timed(task, 0);
      }
    }
  } else {
    pool.run(tasks, timed);
  }
  round.seconds = seconds_since(start);
  rounds_.push_back(std::move(round));
  last_end_ = Clock::now();
}

std::vector<Recording::Round> Recording::finish() {
  rounds_.push_back({seconds_since(last_end_), 0, 0, {}, {}});
  return std::move(rounds_);
}

}  // namespace gptkern::cpu
