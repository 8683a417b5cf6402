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

namespace {

std::vector<const Kernels*> runnable() {
#define ISA(name) &name::kKernels,
  std::vector<const Kernels*> tables{GPTKERN_BUILT_ISAS};
#undef ISA
  std::erase_if(tables, [has = system::processor()](const Kernels* table) {
    return table->tuning.needs && !(has.*table->tuning.needs);
  });
  return tables;
}

// The last that suits. A build of a few sets may have none that does.
const Kernels& fastest(const std::vector<const Kernels*>& tables) {
  const Kernels* best = tables.front();
  for (const Kernels* table : tables) {
    if (system::processor().amd_family >= table->tuning.amd_family) best = table;
  }
  return *best;
}

const Kernels& choose() {
  const auto tables = runnable();
  if (tables.empty()) throw std::runtime_error("this build has no kernels for this processor");
  const char* forced = std::getenv("GPTKERN_ISA");  // NOLINT(concurrency-mt-unsafe): under the GIL
  if (forced == nullptr || *forced == '\0') return fastest(tables);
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

Index integer_training_width() { return active_kernels().tuning.integer_training_width; }

// The variable may list a number for each level of nesting. As in OpenMP, nonsense is ignored.
int default_threads() {
  const char* asked = std::getenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe): has the GIL
  char* end = nullptr;
  const long number = asked ? std::strtol(asked, &end, 10) : 0;
  const bool valid = number > 0 && (*end == '\0' || *end == ',' || *end == ' ');
  return int(std::clamp<long>(valid ? number : system::cores().usable, 1, kMaxThreads));
}

}  // namespace gptkern::cpu
