#pragma once

namespace gptkern::system {

// Physical cores. A core's second hyperthread has no multipliers of its own.
struct Cores {
  int usable;  // by this process's affinity mask and its container's quota
  int fast;    // the mask's performance cores, if it also has slower ones; otherwise 0
};

// Every call of gptkern.ops asks, so it reads files only when the mask has changed.
Cores cores();

}  // namespace gptkern::system
