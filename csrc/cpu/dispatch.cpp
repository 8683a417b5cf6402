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

#define GPTKERN_DECLARE_ISA(name) \
  namespace name {                \
  extern const Kernels kKernels;  \
  }

namespace gptkern::cpu {

GPTKERN_DECLARE_ISA(scalar)
GPTKERN_DECLARE_ISA(avx2)
GPTKERN_DECLARE_ISA(avx2_vnni)
GPTKERN_DECLARE_ISA(avx512)
GPTKERN_DECLARE_ISA(avx512_vnni)
GPTKERN_DECLARE_ISA(avx512_bf16)
GPTKERN_DECLARE_ISA(neon)
GPTKERN_DECLARE_ISA(neon_dot)

namespace {

#if defined(__x86_64__)
// The builtin also checks that the system saves the registers.
[[maybe_unused]] bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

[[maybe_unused]] bool has_avx_vnni() {
  unsigned a = 0, b = 0, c = 0, d = 0;  // older compilers' builtin does not know this one
  return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
}

[[maybe_unused]] bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

[[maybe_unused]] bool has_avx512_vnni() {
  return has_avx512() && __builtin_cpu_supports("avx512vnni");
}
#elif defined(__aarch64__)
[[maybe_unused]] bool has_neon_dot() {
#if defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
  return true;  // every Apple processor that runs macOS has it
#else
  return false;
#endif
}
#endif

// From the slowest to the fastest.
std::vector<const Kernels*> runnable() {
  std::vector<const Kernels*> tables;
#ifdef GPTKERN_HAS_scalar
  tables.push_back(&scalar::kKernels);
#endif
#ifdef GPTKERN_HAS_avx2
  if (has_avx2()) tables.push_back(&avx2::kKernels);
#endif
#ifdef GPTKERN_HAS_avx2_vnni
  if (has_avx_vnni()) tables.push_back(&avx2_vnni::kKernels);
#endif
#ifdef GPTKERN_HAS_avx512
  if (has_avx512()) tables.push_back(&avx512::kKernels);
#endif
#ifdef GPTKERN_HAS_avx512_vnni
  if (has_avx512_vnni()) tables.push_back(&avx512_vnni::kKernels);
#endif
#ifdef GPTKERN_HAS_avx512_bf16
  if (has_avx512_vnni() && __builtin_cpu_supports("avx512bf16")) {
    tables.push_back(&avx512_bf16::kKernels);
  }
#endif
#ifdef GPTKERN_HAS_neon
  tables.push_back(&neon::kKernels);
#endif
#ifdef GPTKERN_HAS_neon_dot
  if (has_neon_dot()) tables.push_back(&neon_dot::kKernels);
#endif
  return tables;
}

const Kernels& choose() {
  const auto tables = runnable();
  if (tables.empty()) throw std::runtime_error("this build has no kernels for this processor");
  const char* forced = std::getenv("GPTKERN_ISA");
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
