// What the standard library's threads leave to the system.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>

namespace gptkern::system {

// Grows by one in the child of each fork, where all other threads are gone.
std::uint32_t fork_count();

// One mutex for whatever takes only a moment and calls nobody. A fork waits for it, so a child
// finds it unlocked, and what it guards whole.
std::mutex& brief_mutex();

// Sleeps, also for less than a tick of the system's clock, which on Windows is 16 ms.
void nap(std::chrono::microseconds duration);

}  // namespace gptkern::system
