// A thread of a kernel: a stack of its own, which runs until it gives the processor back.
#pragma once

namespace emulator {

class Fiber {
 public:
  // `entry` must not return.
  void reset(void (*entry)());
  void resume();
  void suspend();

 private:
  char* stack_ = nullptr;
  void* own_context_ = nullptr;
  void* caller_context_ = nullptr;
};

}  // namespace emulator
