#include "system/cores.h"

#include <algorithm>
#include <bit>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

#if defined(_WIN32)
#include "system/win32.h"
#elif defined(__linux__)
#include <sched.h>
#endif

namespace gptkern::system {

#if defined(_WIN32)

// The mask covers one group of up to 64 processors, in which Windows 10 keeps all of a process's
// threads. It is empty if the program has itself spread them over several.
int usable_cores() {
  DWORD_PTR allowed = 0, present = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
  if (allowed != 0) return std::popcount(allowed);
  return static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

#elif defined(__linux__)

namespace {

constexpr int kUnlimited = std::numeric_limits<int>::max();

int allowed_cores() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
  return static_cast<int>(std::thread::hardware_concurrency());
}

// Version 2 of control groups has "quota period" in one file, and version 1 a file for each.
// No limit reads as "max" or as -1.
long long group_quota(const std::string& root, const std::string& group) {
  long long quota = 0, period = 0;
  if (!(std::ifstream(root + group + "/cpu.max") >> quota >> period)) {
    std::ifstream(root + group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(root + group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : kUnlimited;
}

// The tightest quota of a control group and those above it.
long long tightest_quota(const std::string& root, std::string group) {
  long long cores = group_quota(root, "");
  for (; group.size() > 1; group.resize(group.rfind('/'))) {
    cores = std::min(cores, group_quota(root, group));
  }
  return cores;
}

// Each line of the file reads "number:controllers:/group". Version 2 lists no controllers.
// Version 1 lists those that share a folder, and the folder's name may have them in either order.
int quota_cores() {
  const std::string base = "/sys/fs/cgroup/";
  long long cores = std::min(group_quota(base, ""), group_quota(base + "cpu", ""));
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const auto start = line.find(':') + 1, end = line.find(":/", start);
    if (end == line.npos) continue;
    const auto controllers = line.substr(start, end - start), group = line.substr(end + 1);
    if (controllers.empty()) {
      cores = std::min(cores, tightest_quota(base, group));
    } else if (("," + controllers + ",").find(",cpu,") != line.npos) {
      for (const char* folder : {controllers.c_str(), "cpu", "cpu,cpuacct", "cpuacct,cpu"}) {
        cores = std::min(cores, tightest_quota(base + folder, group));
      }
    }
  }
  return static_cast<int>(std::min<long long>(cores, kUnlimited));
}

}  // namespace

int usable_cores() {
  static const int quota = quota_cores();  // every call of gptkern.ops asks
  return std::min(allowed_cores(), quota);
}

#else

int usable_cores() { return static_cast<int>(std::thread::hardware_concurrency()); }

#endif

}  // namespace gptkern::system
