// How many cores this process may really use.
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#include "cpu/device.h"

namespace gptkern::cpu {
namespace {

int allowed_cores() {
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

// Version 2 of control groups has "quota period" in one file, and version 1 a file for each.
// No limit reads as "max" or as -1.
long long group_quota(const std::string& group) {
  long long quota = 0, period = 0;
  if (!(std::ifstream("/sys/fs/cgroup" + group + "/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : kMaxThreads;
}

// The tightest quota of this process's control group and those above it.
int quota_cores() {
  long long cores = group_quota("");
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool governs_cpu = line.starts_with("0::") || line.find(":cpu,") != line.npos ||
                             line.find(":cpu:") != line.npos;
    if (!governs_cpu || line.find('/') == line.npos) continue;
    for (auto group = line.substr(line.find('/')); group.size() > 1;) {
      cores = std::min(cores, group_quota(group));
      group.resize(group.rfind('/'));
    }
  }
  return static_cast<int>(std::min<long long>(cores, kMaxThreads));
}

}  // namespace

int default_threads() {
  static const int quota = quota_cores();  // every call of gptkern.ops asks
  return std::clamp(allowed_cores(), 1, quota);
}

}  // namespace gptkern::cpu
