// For test_made_up_machines.py. Prints what the engine makes of the machine that its arguments
// describe, through stand-ins for the calls of one system, or for the processor.
#include <sched.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

std::vector<std::uint64_t> given;

#if defined(ON_LINUX)  // the allowed processors; the rest is in files

int sched_getaffinity(pid_t, std::size_t, cpu_set_t* mask) noexcept {
  for (const auto processor : given) CPU_SET(processor, mask);
  return 0;
}

#elif defined(ON_MACOS)  // the cores, and those of the first level or 0
#undef __linux__
#define __APPLE__

int sysctlbyname(const std::string& name, int* number, std::size_t*, void*, std::size_t) {
  const std::map<std::string, int> place{{"hw.physicalcpu", 0}, {"hw.perflevel0.physicalcpu", 1}};
  *number = given[place.at(name)];
  return *number == 0 ? -1 : 0;
}

#elif defined(ON_WINDOWS)  // the mask in group 0, the job's cap or 0, and each core's group, mask
#undef __linux__           // and class
#define _WIN32

using DWORD = std::uint32_t;
using DWORD_PTR = std::uint64_t;
enum { ALL_PROCESSOR_GROUPS, RelationProcessorCore, JobObjectCpuRateControlInformation };
enum { JOB_OBJECT_CPU_RATE_CONTROL_ENABLE = 1, JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP = 4 };
struct GROUP_AFFINITY {
  DWORD_PTR Group, Mask;
};
struct SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX {
  DWORD Size;
  struct {
    GROUP_AFFINITY GroupMask[1];
    int EfficiencyClass;
  } Processor;
};
struct JOBOBJECT_CPU_RATE_CONTROL_INFORMATION {
  DWORD ControlFlags, CpuRate;
};

int GetCurrentProcess() { return 0; }
int GetCurrentThread() { return 0; }
void GetProcessAffinityMask(int, DWORD_PTR* mask, DWORD_PTR*) { *mask = given[0]; }
void GetThreadGroupAffinity(int, GROUP_AFFINITY* own) { own->Group = 0; }

void QueryInformationJobObject(void*, int, JOBOBJECT_CPU_RATE_CONTROL_INFORMATION* rate, DWORD,
                               void*) {
  if (given[1] > 0) *rate = {5, DWORD(given[1])};
}

DWORD GetActiveProcessorCount(int) {
  DWORD processors = 0;
  for (std::size_t i = 2; i < given.size(); i += 3) processors += std::popcount(given[i + 1]);
  return processors;
}

bool GetLogicalProcessorInformationEx(int, SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX* out,
                                      DWORD* size) {
  const DWORD needed = given.size() / 3 * sizeof *out;
  if (std::exchange(*size, needed) < needed) return false;
  for (std::size_t i = 2; i < given.size(); i += 3) {
    *out++ = {sizeof *out, {{{given[i], given[i + 1]}}, int(given[i + 2])}};
  }
  return true;
}

#endif

#ifdef GPTKERN_BUILT_ISAS  // the fields of Processor

#include "cpu/dispatch.cpp"

#define ISA(set) \
  const gptkern::cpu::Kernels gptkern::cpu::set::kKernels{#set, gptkern::cpu::tuning::set};
GPTKERN_BUILT_ISAS

gptkern::system::Cores gptkern::system::cores() { return {}; }

gptkern::system::Processor gptkern::system::processor() {
  return {.avx2 = true,
          .avx_vnni = given[0] != 0,
          .avx512 = given[1] != 0,
          .avx512_vnni = given[2] != 0,
          .avx512_bf16 = given[3] != 0,
          .amd_family = int(given[4])};
}

void print() { std::puts(gptkern::cpu::isa().c_str()); }

#else

#include "system/cores.cpp"

void print() {
  const auto [usable, fast] = gptkern::system::cores();
  std::printf("%d %d\n", usable, fast);
}

#endif

int main(int count, char** arguments) {
  for (int i = 1; i < count; ++i) given.push_back(std::stoull(arguments[i]));
  print();
}
