// Lets Ctrl-C end a long call.
#pragma once

#include <chrono>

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

}  // namespace gptkern
