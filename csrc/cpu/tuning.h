// All that depends on the processor, beyond its instructions: one row for each instruction set.
// Nothing here changes a result, except by deciding which set or type is the default.
#pragma once

#include "core/types.h"
#include "system/processor.h"

namespace gptkern::cpu {

struct Tuning {
  // The set runs where this is true. Of those that run, the last one that suits is the default.
  bool system::Processor::* needs = nullptr;
  // It suits only AMD's processors from this family on, or with 0, anybody's.
  int amd_family = 0;

  // A tile has these rows, and as many vectors as then fit the registers: 6 x 4 sums in 32, with
  // four weight vectors and a broadcast, and 6 x 2 in 16.
  int tile_rows = 6;
  // The weights are dealt out to this many planes of memory, like cards: a power of two. Each is a
  // stream, and several keep more of memory's bandwidth busy than one can.
  Index planes = 4;
  // How far a lone tile prefetches in each plane: enough bytes to cover the latency of memory.
  Index stream_bytes = 1024;
  // Among many tiles, each prefetches a share of the next weights. Asking for it at every word asks
  // for the same line again and again, which the fullest loops have no time for. So a share of up
  // to this many bytes for each chunk and plane is asked for by lines...
  Index share_by_lines = 0;
  // ...and int16's, up to this many, all at once before the tile.
  Index int16_share_at_once = 0;
  // Where a step is so short that the loop's own instructions would slow it by up to a tenth.
  bool unroll_planes = false;
  // Where a set of the first-level cache holds eight lines, and every prefetch goes into it.
  bool crowded_sets = false;

  // 192 rows x 768 words are 576 KB: with two pieces of the weights, a second-level cache's worth.
  Index block_rows = 192;
  // A right side of this many words stays in a core's second-level cache.
  Index cached_words = 98304;

  // From this width of a model on, int8 trains faster than float32; 0 is never. In narrower models,
  // rounding a product's operands takes longer than it saves.
  Index integer_training_width = 0;
};

namespace tuning {

using Has = system::Processor;

// Untimed.
constexpr Tuning scalar{}, neon{}, neon_dot{.needs = &Has::neon_dot, .integer_training_width = 256};

// Timed on Zen 3.
constexpr Tuning avx2{.needs = &Has::avx2,
                      .int16_share_at_once = 32,
                      .unroll_planes = true,
                      .crowded_sets = true,
                      .integer_training_width = 256};
constexpr Tuning avx2_vnni{.needs = &Has::avx_vnni,
                           .int16_share_at_once = 32,
                           .unroll_planes = true,
                           .integer_training_width = 128};

// Timed on Intel's Ice Lake.
constexpr Tuning avx512{.needs = &Has::avx512,
                        .stream_bytes = 384,
                        .share_by_lines = 64,
                        .integer_training_width = 256};
constexpr Tuning avx512_vnni{.needs = &Has::avx512_vnni,
                             .stream_bytes = 384,
                             .share_by_lines = 64,
                             .integer_training_width = 128};

// Timed on Zen 4. Intel's bfloat16 instruction has half of float32's rate, so it does not suit.
constexpr Tuning avx512_bf16{.needs = &Has::avx512_bf16,
                             .amd_family = 25,
                             .planes = 2,
                             .stream_bytes = 2048,
                             .share_by_lines = 64,
                             .integer_training_width = 128};

// Timed on Zen 5. Intel's adders share the multipliers' ports, so pairs gain nothing there.
// 8 x 2 sums, six weight vectors, two broadcasts and two sums of those are 26 registers.
constexpr Tuning avx512_paired{.needs = &Has::avx512_bf16,
                               .amd_family = 26,
                               .tile_rows = 8,
                               .planes = 1,
                               .stream_bytes = 8192,
                               .share_by_lines = 512,
                               .integer_training_width = 128};

}  // namespace tuning
}  // namespace gptkern::cpu
