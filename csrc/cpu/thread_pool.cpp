#include "cpu/thread_pool.h"

#include <algorithm>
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
#include "core/interrupt.h"
#include "system/threads.h"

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
class Share {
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

// Where one thread sleeps.
struct alignas(128) Sleeper {
  std::atomic<bool> asleep{false};
  std::mutex mutex;
  std::condition_variable condition;

  void wake() {
    if (!asleep) return;
    const std::lock_guard lock(mutex);
    asleep = false;
    condition.notify_one();
  }
};

}  // namespace

// The caller invites each thread by itself, and waits only for those that came. So a round does not
// disturb the threads that it leaves out, and one that the system has not scheduled loses its share
// to the others and holds nobody up.
class ThreadPool::Workers {
 public:
  explicit Workers(int threads) : mailboxes_(threads), sleepers_(threads) {
    threads_.reserve(threads);
    try {
      for (int thread = 1; thread < threads; ++thread)
        threads_.emplace_back(&Workers::serve, this, thread);
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that started take the others' shares.
    }
  }

  ~Workers() {
    for (Mailbox& mailbox : mailboxes_) mailbox.state = State::stopped;
    for (Sleeper& sleeper : sleepers_) sleeper.wake();
    for (std::thread& worker : threads_) worker.join();
  }

  void run(int threads, Index tasks, const void* closure, Function function) {
    // Looking into a share costs a cache miss, so a worker with few tasks looks into few. The
    // caller looks into all, so no task is left over.
    const int reach = static_cast<int>(std::min<Index>(threads, 2 * tasks / threads));
    for (int thread = 0; thread < threads; ++thread) {
      Mailbox& mailbox = mailboxes_[thread];
      mailbox.share.set(tasks * thread / threads, tasks * (thread + 1) / threads);
      mailbox.job = {closure, function, threads, thread == 0 ? threads : reach};
      mailbox.state.store(State::invited, std::memory_order_release);
    }
    ++fence_;
    for (int thread = 1; thread < threads; ++thread) sleepers_[thread].wake();
    work(0);
    for (int thread = 1; thread < threads; ++thread) {
      Mailbox& mailbox = mailboxes_[thread];
      if (!mailbox.answer(State::idle)) wait_until(0, [&] { return mailbox.state == State::idle; });
    }
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  enum class State { idle, invited, working, stopped };

  struct Job {
    const void* closure;
    Function function;
    int threads;  // in this round
    int reach;    // how many shares to take from, its own included
  };

  // All that a thread needs to start, in one cache line.
  struct alignas(128) Mailbox {
    std::atomic<State> state{State::idle};
    Share share;
    Job job{};

    // The worker accepts an invitation, or the caller withdraws it. Only one of them succeeds.
    bool answer(State next) {
      State expected = State::invited;
      return state == expected && state.compare_exchange_strong(expected, next);
    }
  };

  template <class Ready>
  void wait_until(int thread, const Ready& ready) {
    Sleeper& sleeper = sleepers_[thread];
    while (!spin_until(ready)) {
      std::unique_lock lock(sleeper.mutex);
      sleeper.asleep = true;
      ++fence_;
      if (ready()) sleeper.asleep = false;
      sleeper.condition.wait(lock, [&] { return !sleeper.asleep; });
    }
  }

  void serve(int thread) {
    Mailbox& mailbox = mailboxes_[thread];
    while (mailbox.state != State::stopped) {
      wait_until(thread, [&] { return mailbox.state != State::idle; });
      if (!mailbox.answer(State::working)) continue;
      work(thread);
      mailbox.state = State::idle;
      sleepers_[0].wake();
    }
  }

  void work(int thread) {
    const Job job = mailboxes_[thread].job;
    try {
      for (int offset = 0; offset < job.reach; ++offset) {
        Share& share = mailboxes_[(thread + offset) % job.threads].share;
        for (Index task; (task = share.take(offset == 0)) >= 0;) {
          job.function(job.closure, task, thread);
          check_interrupt();
        }
      }
    } catch (...) {
      for (Mailbox& mailbox : mailboxes_) mailbox.share.set(0, 0);
      const std::lock_guard lock(error_mutex_);
      if (!error_) error_ = std::current_exception();
    }
  }

  std::vector<Mailbox> mailboxes_;
  std::vector<Sleeper> sleepers_;
  std::vector<std::thread> threads_;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  // The caller changes it after inviting, and a thread before it sleeps, so one of them sees what
  // the other did. Invitations are then plain stores, which do not wait for each other.
  alignas(128) std::atomic<unsigned> fence_{0};
};

ThreadPool::ThreadPool(int threads) : threads_(threads), in_use_(threads) {}

ThreadPool::~ThreadPool() { abandon_after_fork(); }

// A forked child has the workers' memory but not their threads, so it can neither use nor join
// them.
void ThreadPool::abandon_after_fork() {
  if (forks_ != system::fork_count()) static_cast<void>(workers_.release());
  forks_ = system::fork_count();
}

void ThreadPool::run(Index tasks, const void* closure, Function function) {
  require(tasks < Index{1} << 32, "the job has too many parts");
  const int threads = static_cast<int>(std::min<Index>(tasks, in_use_));
  if (threads <= 1) {
    for (Index task = 0; task < tasks; ++task) {
      function(closure, task, 0);
      check_interrupt();
    }
    return;
  }
  abandon_after_fork();
  if (!workers_) workers_ = std::make_unique<Workers>(threads_);
  workers_->run(threads, tasks, closure, function);
}

}  // namespace gptkern::cpu
