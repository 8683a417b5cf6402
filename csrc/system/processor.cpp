#include "system/processor.h"

#include <cstddef>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace gptkern::system {

#if defined(__x86_64__)

// __builtin_cpu_supports would need a run-time library that Clang does not link on Windows.
namespace {

struct Leaf {
  unsigned a = 0, b = 0, c = 0, d = 0;
};

// Zeros if the processor has no such leaf.
Leaf cpuid(unsigned number, unsigned part) {
  Leaf leaf;
  __get_cpuid_count(number, part, &leaf.a, &leaf.b, &leaf.c, &leaf.d);
  return leaf;
}

bool all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// One bit for each kind of register. The instruction exists only with OSXSAVE.
unsigned saved_registers() {
  unsigned low = 0, high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool saves_avx512_registers() {
#ifdef __APPLE__
  // macOS sets a thread's bits only once the thread has used these registers.
  int supported = 0;
  std::size_t size = sizeof supported;
  return sysctlbyname("hw.optional.avx512f", &supported, &size, nullptr, 0) == 0 && supported != 0;
#else
  constexpr unsigned kMasksAndZmm = 0xe0;
  return all(saved_registers(), kMasksAndZmm);
#endif
}

}  // namespace

Processor processor() {
  constexpr unsigned kXmmAndYmm = 0x6;
  const Leaf basic = cpuid(1, 0), extended = cpuid(7, 0);
  const Leaf newest = extended.a >= 1 ? cpuid(7, 1) : Leaf{};
  Processor has;
  has.avx2 = all(basic.c, bit_OSXSAVE | bit_AVX | bit_FMA) && all(extended.b, bit_AVX2) &&
             all(saved_registers(), kXmmAndYmm);
  has.avx_vnni = has.avx2 && all(newest.a, bit_AVXVNNI);
  has.avx512 = has.avx2 &&
               all(extended.b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
               saves_avx512_registers();
  has.avx512_vnni = has.avx512 && all(extended.c, bit_AVX512VNNI);
  has.avx512_bf16 = has.avx512_vnni && all(newest.a, bit_AVX512BF16);
  // The family's number is the sum of two fields.
  if (cpuid(0, 0).b == signature_AMD_ebx)
    has.amd_family = int((basic.a >> 8 & 0xf) + (basic.a >> 20 & 0xff));
  return has;
}

#elif defined(__aarch64__) && defined(__linux__)

Processor processor() { return {.neon_dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0}; }

#elif defined(__aarch64__) && defined(__APPLE__)

// Every Apple processor that runs macOS has it.
Processor processor() { return {.neon_dot = true}; }

#else

Processor processor() { return {}; }

#endif

}  // namespace gptkern::system
