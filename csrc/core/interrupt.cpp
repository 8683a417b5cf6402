#include "core/interrupt.h"

namespace gptkern {
namespace {

using Clock = std::chrono::steady_clock;

// Polling takes Python's lock, which may mean a wait of 5 ms.
constexpr std::chrono::milliseconds kPollInterval{100};

thread_local InterruptScope* current_scope = nullptr;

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

}  // namespace gptkern
