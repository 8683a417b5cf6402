#pragma once

namespace gptkern::system {

// The instructions that this processor has, and whose registers the system saves.
struct Features {
  bool avx2 = false;  // with FMA
  bool avx_vnni = false;
  bool avx512 = false;  // F, BW, DQ and VL
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool neon_dot = false;
};

Features features();

}  // namespace gptkern::system
