// Stands in for csrc/system/processor.h, and shows dispatch.cpp a processor that has every feature.
#pragma once

namespace gptkern::system {

struct EveryFeature {
  bool avx2 = true, avx_vnni = true, avx512 = true, avx512_vnni = true, avx512_bf16 = true;
  bool neon_dot = true;
};

inline EveryFeature features() { return {}; }

}  // namespace gptkern::system
