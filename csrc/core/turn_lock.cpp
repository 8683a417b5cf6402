#include "core/turn_lock.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <stdexcept>

#include "core/interrupt.h"
#include "system/threads.h"

namespace gptkern {
namespace {

constexpr std::chrono::microseconds kLockRetryInterval{500};
// Handing over leaves the lock idle for up to an interval, so it should not happen at every step.
constexpr std::chrono::milliseconds kWaitBeforeGoingNext{10};
constexpr std::chrono::seconds kLongestFavour{1};
// The share of its time for which the favoured thread may be away in Python, between two passes.
constexpr int kPausesInAFavour = 32;

std::uint32_t thread_number() {
  static std::atomic<std::uint32_t> threads{0};
  thread_local const std::uint32_t number = ++threads;
  return number;
}

// The lock that each napping thread waits for. system::brief_mutex() guards it.
std::map<std::uint32_t, const TurnLock*>& awaited_locks() {
  static auto& locks = *new std::map<std::uint32_t, const TurnLock*>;  // outlives daemon threads
  return locks;
}

}  // namespace

struct TurnLock::Waiter {
  std::uint32_t thread;
  bool mid_call;
  Clock::time_point since;
  Clock::duration longest_pass{};  // of those that it has waited for
  // A signal handler may wait for another thread, which must then not wait for this one.
  std::atomic<bool> handles_signals{false};
};

void TurnLock::take(bool mid_call) {
  std::unique_lock guard(system::brief_mutex());
  forget_after_fork();
  Waiter me{thread_number(), mid_call, Clock::now()};
  const auto my_call = [&](const Waiter* one) { return one->thread == me.thread && one->mid_call; };
  if (owner_ == me.thread || std::ranges::any_of(waiters_, my_call)) {
    throw std::runtime_error(
        "gptkern was called from a hook, a process function or a signal handler during one of its "
        "calls; a model and its views run one call at a time");
  }
  // A signal handler may call in the middle of its thread's wait, which then is no wait.
  auto& awaited = awaited_locks();
  awaited.erase(me.thread);
  auto now = me.since;
  for (; !is_free_for(me, now); now = Clock::now()) {
    // The thread that would close a ring of waits is refused, so this walk never meets one.
    for (auto link = awaited.find(owner_); link != awaited.end();
         link = awaited.find(link->second->owner_)) {
      if (link->second->owner_ != me.thread) continue;
      std::erase(waiters_, &me);
      throw std::runtime_error(
          "a hook, a process function or a loss function called a model that is waiting, in "
          "another thread, for this function's own; make such calls from one thread");
    }
    awaited[me.thread] = this;
    if (std::ranges::count(waiters_, &me) == 0) waiters_.push_back(&me);
    guard.unlock();
    system::nap(kLockRetryInterval);
    try {
      me.handles_signals = true;
      check_interrupt();
      me.handles_signals = false;
    } catch (...) {
      guard.lock();
      awaited.erase(me.thread);
      std::erase(waiters_, &me);
      throw;
    }
    guard.lock();
    awaited.erase(me.thread);
    forget_after_fork();
  }
  std::erase(waiters_, &me);
  owner_ = me.thread;
  changed_hands_ = now;
  if (favours(me, now)) return;
  const auto favour = std::min<Clock::duration>(me.longest_pass, kLongestFavour);
  favoured_ = me.thread;
  favoured_until_ = now + favour;
  longest_pause_ = favour / kPausesInAFavour;
}

void TurnLock::unlock() {
  const std::lock_guard guard(system::brief_mutex());
  forget_after_fork();
  if (owner_ != thread_number()) return;
  const auto now = Clock::now();
  for (Waiter* one : waiters_)
    one->longest_pass = std::max(one->longest_pass, now - changed_hands_);
  owner_ = 0;
  changed_hands_ = now;
}

bool TurnLock::favours(const Waiter& waiter, Clock::time_point now) const {
  return waiter.thread == favoured_ && now < favoured_until_;
}

bool TurnLock::is_free_for(const Waiter& waiter, Clock::time_point now) const {
  if (owner_ != 0) return false;
  if (favours(waiter, now)) return true;
  if (now < std::min(favoured_until_, changed_hands_ + longest_pause_)) return false;
  return std::ranges::none_of(waiters_, [&](const Waiter* one) {
    return one->since < waiter.since && now - one->since >= kWaitBeforeGoingNext &&
           !one->handles_signals;
  });
}

// A forked child has none of the threads that held it or waited for it.
void TurnLock::forget_after_fork() {
  if (forks_ == system::fork_count()) return;
  forks_ = system::fork_count();
  owner_ = 0;
  waiters_.clear();
}

}  // namespace gptkern
