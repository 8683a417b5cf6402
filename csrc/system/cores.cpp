#include "system/cores.h"

#include <algorithm>
#include <cstddef>
#include <fstream>
#include <limits>
#include <map>
#include <string>
#include <thread>
#include <vector>

#if defined(_WIN32)
#include "system/win32.h"
#elif defined(__linux__)
#include <sched.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace gptkern::system {
namespace {

constexpr int kUnlimited = std::numeric_limits<int>::max();

// `speeds` has one for each core, in any unit. It is empty if the system would not say.
Cores count(const std::vector<int>& speeds, int quota) {
  if (speeds.empty()) return {std::min(int(std::thread::hardware_concurrency()), quota), 0};
  const int all = int(speeds.size()), best = std::ranges::max(speeds);
  // Processors with three kinds of core have few of the best, and the middle kind keeps up.
  const auto fast = std::ranges::count_if(speeds, [best](int speed) { return 2 * speed > best; });
  return {std::min(all, quota), fast < all ? int(fast) : 0};
}

#if defined(_WIN32)

// A container caps its job at so many ten-thousandths of the whole machine.
int quota_cores() {
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate{};
  constexpr DWORD kCap = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &rate, sizeof rate,
                            nullptr);
  if ((rate.ControlFlags & kCap) != kCap) return kUnlimited;
  return int((rate.CpuRate * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) + 9999) / 10000);
}

// The mask covers one group of up to 64 processors, in which Windows 10 keeps all of a process's
// threads. It is empty if the program has itself spread them over several.
std::vector<int> speeds_within(DWORD_PTR mask) {
  using Record = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD size = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &size);
  std::vector<std::byte> records(size);
  const auto at = [&](DWORD offset) { return reinterpret_cast<Record*>(records.data() + offset); };
  if (!GetLogicalProcessorInformationEx(RelationProcessorCore, at(0), &size)) return {};
  GROUP_AFFINITY own{};
  GetThreadGroupAffinity(GetCurrentThread(), &own);
  std::vector<int> speeds;
  for (DWORD offset = 0; offset < size; offset += at(offset)->Size) {
    const auto& core = at(offset)->Processor;
    const GROUP_AFFINITY& place = core.GroupMask[0];
    if (mask == 0 || (place.Group == own.Group && (place.Mask & mask) != 0)) {
      speeds.push_back(core.EfficiencyClass);  // despite the name, higher is faster
    }
  }
  return speeds;
}

}  // namespace

Cores cores() {
  thread_local DWORD_PTR counted = 0;
  thread_local Cores found{};
  DWORD_PTR mask = 0, present = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &mask, &present);
  if (found.usable == 0 || mask != counted) found = count(speeds_within(mask), quota_cores());
  counted = mask;
  return found;
}

#elif defined(__linux__)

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

// Whether a file such as "0-3,8" lists that processor.
bool lists(const char* path, int processor) {
  std::ifstream list(path);
  for (int first = 0; list >> first;) {
    int last = first;
    if (list.get() == '-') (list >> last).ignore();
    if (first <= processor && processor <= last) return true;
  }
  return false;
}

// Arm's processors state each core's capacity, and Intel's list their efficiency cores.
std::vector<int> speeds_within(const cpu_set_t& mask) {
  std::map<int, int> by_core;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (!CPU_ISSET(processor, &mask)) continue;
    const std::string folder = "/sys/devices/system/cpu/cpu" + std::to_string(processor);
    const auto number_in = [&](const char* file, int otherwise) {
      int number = 0;
      return std::ifstream(folder + file) >> number ? number : otherwise;
    };
    const int first_sibling = number_in("/topology/thread_siblings_list", processor);
    by_core[first_sibling] =
        lists("/sys/devices/cpu_atom/cpus", processor) ? 0 : number_in("/cpu_capacity", 1);
  }
  std::vector<int> speeds;
  speeds.reserve(by_core.size());
  for (const auto& [core, speed] : by_core) speeds.push_back(speed);
  return speeds;
}

}  // namespace

Cores cores() {
  thread_local cpu_set_t counted{};
  thread_local Cores found{};
  cpu_set_t mask{};  // stays empty on a machine with more processors than it has bits
  sched_getaffinity(0, sizeof mask, &mask);
  if (found.usable == 0 || !CPU_EQUAL(&mask, &counted)) {
    found = count(speeds_within(mask), quota_cores());
    counted = mask;
  }
  return found;
}

#elif defined(__APPLE__)

int number_named(const char* name) {
  int number = 0;
  std::size_t size = sizeof number;
  return sysctlbyname(name, &number, &size, nullptr, 0) == 0 ? number : 0;
}

// Level 0 is the fastest. Before macOS 12 there are no levels.
std::vector<int> speeds() {
  std::vector<int> speeds(number_named("hw.perflevel0.physicalcpu"), 1);
  speeds.resize(number_named("hw.physicalcpu"), 0);
  return speeds;
}

}  // namespace

Cores cores() {
  static const Cores found = count(speeds(), kUnlimited);  // macOS has no masks and no quotas
  return found;
}

#else

}  // namespace

Cores cores() { return count({}, kUnlimited); }

#endif

}  // namespace gptkern::system
