#include "core/process.h"

#include <stdexcept>

#include "core/types.h"
#include "system/threads.h"

namespace gptkern {
namespace {

using Clock = std::chrono::steady_clock;

// Polling takes Python's lock, which may mean a wait of 5 ms.
constexpr std::chrono::milliseconds kPollInterval{100};
constexpr std::chrono::microseconds kLockRetryInterval{500};
// Handing over leaves the lock idle for up to an interval, so it should not happen at every step.
constexpr Index kRetriesBeforeGoingNext = 20;

thread_local InterruptScope* current_scope = nullptr;

std::uint32_t thread_number() {
  static std::atomic<std::uint32_t> threads{0};
  thread_local const std::uint32_t number = ++threads;
  return number;
}

}  // namespace

InterruptScope::InterruptScope(void (*poll)())
    : poll_(poll), due_(Clock::now() + kPollInterval), outer_(current_scope) {
  current_scope = this;
}

InterruptScope::~InterruptScope() { current_scope = outer_; }

void check_interrupt() {
  InterruptScope* scope = current_scope;
  if (scope == nullptr || Clock::now() < scope->due_) return;
  scope->poll_();
  scope->due_ = Clock::now() + kPollInterval;
}

void TurnLock::lock() {
  const std::uint64_t me = std::uint64_t{system::fork_count()} << 32 | thread_number();
  if (owner_ == me) {
    throw std::runtime_error(
        "gptkern was called from a hook or a signal handler during one of its calls; a model and "
        "its views run one call at a time");
  }
  const auto vacant = [me](std::uint64_t holder) {
    return holder == 0 || holder >> 32 != me >> 32;
  };
  const auto claim = [&](std::atomic<std::uint64_t>& place) {
    std::uint64_t holder = place;
    return vacant(holder) && place.compare_exchange_strong(holder, me);
  };
  for (Index retries = 0; !(vacant(next_) && claim(owner_)); ++retries) {
    const bool next = retries >= kRetriesBeforeGoingNext && claim(next_);
    system::nap(kLockRetryInterval);
    if (next) {
      const bool locked = claim(owner_);
      next_ = 0;  // before a signal handler runs, which may throw or wait for another thread
      if (locked) return;
    }
    check_interrupt();
  }
}

}  // namespace gptkern
