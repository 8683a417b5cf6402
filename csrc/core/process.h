// Living inside someone else's process: signals, other threads and fork.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace gptkern {

// While one lives, check_interrupt() on its thread calls `poll` a few times a second.
// `poll` throws to abandon the work.
class InterruptScope {
 public:
  explicit InterruptScope(void (*poll)());
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  friend void check_interrupt();
  void (*poll_)();
  std::chrono::steady_clock::time_point due_;
  InterruptScope* outer_;
};

// Cheap enough to call every few microseconds.
void check_interrupt();

// A mutex whose wait can be interrupted, and that a forked child finds unlocked. A thread that has
// waited long goes before one that unlocks and locks again.
class TurnLock {
 public:
  void lock();
  void unlock() { owner_.store(0, std::memory_order_release); }

 private:
  // Each is system::fork_count() above a thread's number, or 0.
  std::atomic<std::uint64_t> owner_{0}, next_{0};
};

}  // namespace gptkern
