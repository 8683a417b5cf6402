#pragma once

namespace gptkern::system {

// The cores that this process may use, by its affinity mask and its container's quota.
int usable_cores();

}  // namespace gptkern::system
