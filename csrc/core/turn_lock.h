// How a process's threads share one model or trainer.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace gptkern {

// A mutex that is held for a pass at a time. Its wait can be interrupted, and a forked child finds
// it unlocked.
//
// Threads share it by time, in the order they came. One that has waited for a long pass may then
// go on for as long, in any number of short ones. With one pass each in turn, every token of a
// short request would wait for a whole window of somebody's long text.
class TurnLock {
 public:
  void lock() { take(false); }
  void unlock();
  // Lets others go first, between the passes of a call. If that is interrupted, it throws without
  // the lock, and unlock() then does nothing.
  void give_way() {
    unlock();
    take(true);
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct Waiter;

  void take(bool mid_call);
  bool favours(const Waiter& waiter, Clock::time_point now) const;
  bool is_free_for(const Waiter& waiter, Clock::time_point now) const;
  void forget_after_fork();

  // system::brief_mutex() guards them all.
  std::uint32_t forks_ = 0, owner_ = 0, favoured_ = 0;  // threads' numbers start at 1
  Clock::time_point changed_hands_, favoured_until_;
  Clock::duration longest_pause_{};  // between two passes, in which the favoured keeps its place
  std::vector<Waiter*> waiters_;
};

}  // namespace gptkern
