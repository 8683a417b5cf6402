// Suits the engine to this machine: one of the instruction sets that were built, and the threads.
#include "cpu/dispatch.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "cpu/device.h"
#include "system/cores.h"
#include "system/processor.h"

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
  static bool avx2() { return system::features().avx2; }
  static bool avx2_vnni() { return system::features().avx_vnni; }
  static bool avx512() { return system::features().avx512; }
  static bool avx512_vnni() { return system::features().avx512_vnni; }
  static bool avx512_bf16() { return system::features().avx512_bf16; }
  static bool neon() { return true; }
  static bool neon_dot() { return system::features().neon_dot; }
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

int default_threads() { return std::clamp(system::usable_cores(), 1, kMaxThreads); }

}  // namespace gptkern::cpu
