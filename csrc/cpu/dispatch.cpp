// Chooses among the instruction sets that were built, by what this processor and its system run.
#include "cpu/dispatch.h"

#include <cstdlib>
#include <stdexcept>

#include "cpu/device.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace gptkern::cpu {

// CMakeLists.txt lists the sets that were built, from the slowest to the fastest, as ISA(name)...
#define ISA(name)                \
  namespace name {               \
  extern const Kernels kKernels; \
  }
GPTKERN_BUILT_ISAS
#undef ISA

// Whether this processor runs a set.
struct Runs {
  static bool scalar() { return true; }
#if defined(__x86_64__)
  // The builtin also checks that the system saves the registers.
  static bool avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
  static bool avx2_vnni() {
    unsigned a = 0, b = 0, c = 0, d = 0;  // older compilers' builtin does not know this one
    return avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
  }
  static bool avx512() {
    return avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  }
  static bool avx512_vnni() { return avx512() && __builtin_cpu_supports("avx512vnni"); }
  static bool avx512_bf16() { return avx512_vnni() && __builtin_cpu_supports("avx512bf16"); }
#elif defined(__aarch64__)
  static bool neon() { return true; }
  static bool neon_dot() {
#if defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
    return true;  // every Apple processor that runs macOS has it
#else
    return false;
#endif
  }
#endif
};

namespace {

std::vector<const Kernels*> runnable() {
  std::vector<const Kernels*> tables;
#define ISA(name) \
  if (Runs::name()) tables.push_back(&name::kKernels);
  GPTKERN_BUILT_ISAS
#undef ISA
  return tables;
}

const Kernels& choose() {
  const auto tables = runnable();
  if (tables.empty()) throw std::runtime_error("this build has no kernels for this processor");
  const char* forced = std::getenv("GPTKERN_ISA");  // NOLINT(concurrency-mt-unsafe): under the GIL
  if (forced == nullptr || *forced == '\0') return *tables.back();
  std::string names;
  for (const Kernels* table : tables) {
    if (std::string(forced) == table->name) return *table;
    names += (names.empty() ? "" : ", ") + std::string(table->name);
  }
  throw std::runtime_error("GPTKERN_ISA is '" + std::string(forced) +
                           "', which this processor does not run; it runs " + names);
}

}  // namespace

const Kernels& active_kernels() {
  static const Kernels& kernels = choose();
  return kernels;
}

std::string isa() { return active_kernels().name; }

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const Kernels* table : runnable()) names.emplace_back(table->name);
  return names;
}

}  // namespace gptkern::cpu
