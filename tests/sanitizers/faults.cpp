// Commits the fault that its argument names, to show that a sanitized build reports it.
#include <atomic>
#include <limits>
#include <string_view>

#include "cpu/memory.h"
#include "cpu/thread_pool.h"

namespace gptkern::cpu {
namespace {

void touch(void* address) { *static_cast<volatile char*>(address) = 1; }

void overrun_scratch(Index capacity, Index count) {
  Scratch<float> scratch;
  scratch.reserve(capacity);
  touch(scratch.reserve(count) + count);
}

void overrun_into_next_matrix() {
  Arena arena;
  arena.take(1 << 20);  // so that the next slab has room for both
  const auto first = arena.take(64), second = arena.take(64);
  touch(first.get() + 64);
}

void overflow() {
  volatile Index size = std::numeric_limits<Index>::max();
  size = size + 1;
}

void race() {
  std::atomic<int> arrived{0};
  char shared = 0;
  ThreadPool(2).run(2, [&](Index, int) {
    // Relaxed, this puts the tasks on two threads without ordering them.
    arrived.fetch_add(1, std::memory_order_relaxed);
    while (arrived.load(std::memory_order_relaxed) < 2) {
    }
    for (int i = 0; i < 1000; ++i) touch(&shared);
  });
}

void commit(std::string_view fault) {
  if (fault == "padding") touch(allocate(100).get() + 100);
  if (fault == "mapping") touch(allocate(1 << 20).get() + (1 << 20));
  if (fault == "spare_capacity") overrun_scratch(1000, 10);
  if (fault == "arena") overrun_into_next_matrix();
  if (fault == "overflow") overflow();
  if (fault == "race") race();
}

}  // namespace
}  // namespace gptkern::cpu

int main(int count, char** arguments) {
  if (count == 2) gptkern::cpu::commit(arguments[1]);
}
