#pragma once

namespace gptkern::system {

struct Processor {
  // The instructions that it has, and whose registers the system saves.
  bool avx2 = false;  // with FMA
  bool avx_vnni = false;
  bool avx512 = false;  // F, BW, DQ and VL
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool neon_dot = false;

  int amd_family = 0;  // 25 for Zen 3 and Zen 4, 26 for Zen 5, and 0 for another maker's
};

Processor processor();

}  // namespace gptkern::system
