#include "fiber.h"

#include <sys/mman.h>

#include <new>

#ifndef __x86_64__
#error "the emulator's fibers are written for x86-64"
#endif

// swapcontext() makes a system call, and a kernel switches for every lane of every shuffle.
extern "C" void emulator_switch(void** save, void* load);
asm(R"(
  .pushsection .text
  .hidden emulator_switch
  .globl emulator_switch
emulator_switch:
  .irp saved, rbp, rbx, r12, r13, r14, r15
    push %\saved
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp saved, r15, r14, r13, r12, rbx, rbp
    pop %\saved
  .endr
  ret
  .popsection
)");

namespace emulator {

void Fiber::reset(void (*entry)()) {
  constexpr int kStackBytes = 256 << 10;  // enough for a sanitizer's report
  constexpr int kSavedRegisters = 6;
  if (!stack_) {
    void* memory = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    // Staggered, or the tops of all stacks would compete for one set of the cache.
    static int stacks = 0;
    stack_ = static_cast<char*>(memory) + kStackBytes - stacks++ % 128 * 576;
  }
  void** top = reinterpret_cast<void**>(stack_);
  *--top = nullptr;  // where a backtrace ends
  *--top = reinterpret_cast<void*>(entry);
  own_context_ = top - kSavedRegisters;
}

void Fiber::resume() { emulator_switch(&caller_context_, own_context_); }
void Fiber::suspend() { emulator_switch(&own_context_, caller_context_); }

}  // namespace emulator
