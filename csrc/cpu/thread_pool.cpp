#include "cpu/thread_pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "core/process.h"

namespace gptkern::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to last from one token to the next, while Python prints it.
constexpr std::chrono::microseconds kPatience{500};
constexpr int kSpinsBetweenYields = 256;

void relax() {
#if defined(__x86_64__)
  asm volatile("pause");
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Whether `ready` came true soon. Yielding lets a thread with real work have a crowded core.
template <class Ready>
bool spin_until(const Ready& ready) {
  if (ready()) return true;
  const auto deadline = Clock::now() + kPatience;
  do {
    for (int spin = 0; spin < kSpinsBetweenYields; ++spin) {
      if (ready()) return true;
      relax();
    }
    std::this_thread::yield();
  } while (Clock::now() < deadline);
  return false;
}

// A thread's share of the tasks. It takes from the front, so that it reads weights as one stream,
// and a thread that has run out takes from the back.
class alignas(128) Share {
 public:
  void set(std::uint64_t begin, std::uint64_t end) {
    ends_.store(begin << 32 | end, std::memory_order_relaxed);
  }

  // -1 when none is left.
  Index take(bool front) {
    std::uint64_t ends = ends_.load(std::memory_order_relaxed);
    for (;;) {
      const Index begin = ends >> 32, end = ends & 0xffffffff;
      if (begin == end) return -1;
      const std::uint64_t rest = front ? ends + (std::uint64_t{1} << 32) : ends - 1;
      if (ends_.compare_exchange_weak(ends, rest, std::memory_order_relaxed)) {
        return front ? begin : end - 1;
      }
    }
  }

 private:
  std::atomic<std::uint64_t> ends_{0};
};

}  // namespace

// A round has a gate, not a barrier: the caller waits only for the threads that came in. One that
// the system has not scheduled loses its share to the others, and holds nobody up.
class ThreadPool::Workers {
 public:
  explicit Workers(int threads) : shares_(threads) {
    threads_.reserve(threads);
    try {
      for (int thread = 1; thread < threads; ++thread)
        threads_.emplace_back(&Workers::serve, this, thread);
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that started take the others' shares.
    }
  }

  ~Workers() {
    stopping_ = true;
    open_gate();
    for (std::thread& worker : threads_) worker.join();
  }

  void run(Index tasks, const void* closure, Function function) {
    const Index threads = std::ssize(shares_);
    for (Index thread = 0; thread < threads; ++thread) {
      shares_[thread].set(tasks * thread / threads, tasks * (thread + 1) / threads);
    }
    closure_ = closure;
    function_ = function;
    open_gate();
    work(0);
    gate_.fetch_and(~kOpen);
    wait_until(caller_, [this] { return (gate_.load() & kInside) == 0; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  static constexpr std::uint64_t kInside = 0xffff, kOpen = 1 << 16, kRound = 1 << 17;

  struct WaitQueue {
    std::condition_variable condition;
    std::atomic<int> sleepers{0};
  };

  template <class Ready>
  void wait_until(WaitQueue& queue, const Ready& ready) {
    if (spin_until(ready)) return;
    std::unique_lock lock(mutex_);
    ++queue.sleepers;
    queue.condition.wait(lock, ready);
    --queue.sleepers;
  }

  void wake(WaitQueue& queue) {
    if (queue.sleepers.load() == 0) return;
    const std::lock_guard lock(mutex_);
    queue.condition.notify_all();
  }

  void open_gate() {
    gate_.fetch_add(kRound + kOpen);
    wake(idle_);
  }

  void serve(int thread) {
    for (std::uint64_t round = 0; !stopping_;) {
      std::uint64_t gate = 0;
      wait_until(idle_, [&] { return (gate = gate_.load()) / kRound != round; });
      while ((gate & kOpen) && !gate_.compare_exchange_weak(gate, gate + 1)) {
      }
      round = gate / kRound;
      if (!(gate & kOpen)) continue;
      work(thread);
      gate_.fetch_sub(1);
      wake(caller_);
    }
  }

  void work(int thread) {
    try {
      for (std::size_t offset = 0; offset < shares_.size(); ++offset) {
        Share& share = shares_[(thread + offset) % shares_.size()];
        for (Index task; (task = share.take(offset == 0)) >= 0;) {
          function_(closure_, task, thread);
          check_interrupt();
        }
      }
    } catch (...) {
      for (Share& share : shares_) share.set(0, 0);
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
    }
  }

  // The round's number, whether it is open, and how many workers are inside.
  alignas(128) std::atomic<std::uint64_t> gate_{0};
  const void* closure_ = nullptr;
  Function function_ = nullptr;

  alignas(128) std::vector<Share> shares_;
  std::atomic<bool> stopping_{false};
  std::exception_ptr error_;
  std::mutex mutex_;
  WaitQueue idle_, caller_;
  std::vector<std::thread> threads_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {}

ThreadPool::~ThreadPool() { abandon_after_fork(); }

// A forked child has the workers' memory but not their threads, so it can neither use nor join
// them.
void ThreadPool::abandon_after_fork() {
  if (forks_ != fork_count()) static_cast<void>(workers_.release());
  forks_ = fork_count();
}

void ThreadPool::run(Index tasks, const void* closure, Function function) {
  if (threads_ == 1 || tasks <= 1) {
    for (Index task = 0; task < tasks; ++task) {
      function(closure, task, 0);
      check_interrupt();
    }
    return;
  }
  require(tasks < Index{1} << 32, "the job has too many parts");
  abandon_after_fork();
  if (!workers_) workers_ = std::make_unique<Workers>(threads_);
  workers_->run(tasks, closure, function);
}

}  // namespace gptkern::cpu
