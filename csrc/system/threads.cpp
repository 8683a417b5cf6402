#include "system/threads.h"

#include <atomic>
#include <thread>

#ifdef _WIN32
#include "system/win32.h"
#else
#include <pthread.h>
#endif

namespace gptkern::system {

std::mutex& brief_mutex() {
  static auto& mutex = *new std::mutex;  // never destroyed: daemon threads outlive Python's exit
  return mutex;
}

#ifdef _WIN32

std::uint32_t fork_count() { return 0; }

void nap(std::chrono::microseconds duration) {
  const HANDLE timer = CreateWaitableTimerExW(
      nullptr, nullptr, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS);
  if (timer == nullptr) return std::this_thread::sleep_for(duration);  // before Windows 10 1803
  LARGE_INTEGER due;
  due.QuadPart = -10 * duration.count();  // in units of 100 ns, and negative for "from now"
  if (SetWaitableTimer(timer, &due, 0, nullptr, nullptr, FALSE)) {
    WaitForSingleObject(timer, INFINITE);
  }
  CloseHandle(timer);
}

#else

namespace {

std::atomic<std::uint32_t> forks{0};

void before_fork() { brief_mutex().lock(); }
void in_parent() { brief_mutex().unlock(); }

void in_child() {
  ++forks;
  brief_mutex().unlock();
}

[[maybe_unused]] const int fork_handler = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

std::uint32_t fork_count() { return forks.load(std::memory_order_relaxed); }

void nap(std::chrono::microseconds duration) { std::this_thread::sleep_for(duration); }

#endif

}  // namespace gptkern::system
