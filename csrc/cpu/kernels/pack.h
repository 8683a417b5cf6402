// The one packer: it lays out either side of a product for the tile, at load or just before use.
//
// The tile wants the left side's words to run along the channels, and the right side's across them.
// Either may be stored either way, so half of the four cases transpose. A scaled format takes each
// line through scratch memory, and the others go straight from where they lie.
#pragma once

#include "cpu/kernels/layer_norm.h"
#include "cpu/kernels/quantise.h"
#include "cpu/kernels/squares.h"

namespace gptkern::cpu::GPTKERN_ISA {

inline float dot_product(const float* a, const float* b, Index count) {
  Floats sums{};
  for (Index i = 0; i < count; i += kLanes) sums = fma(load(a + i), load(b + i), sums);
  return sum_lanes(sums);
}

inline Index row_words(const Format& format) {
  return format.chunks * kChunkWords * with_dot(format, []<class Dot>(Dot) { return Dot::kParts; });
}

// Its norm, its scaling, and its layout.
template <class Dot>
inline void pack_row(const float* x, Index channels, Index stride, const Format& format,
                     const PackRange& range, Index row, const PackedLeft& out, float* scratch) {
  constexpr Index kChannels = kChunkWords * kWordChannels<Dot::kType>;
  const Index chunks = range.end_chunk, padded = chunks * kChannels;
  std::uintptr_t next_row = address_of(x) + stride * sizeof(float);
  if (format.norm.scale) {
    layer_norm(x, nullptr, channels, format.norm, scratch, nullptr);
    x = scratch;
  }
  if (padded > channels) {
    __builtin_memmove(scratch, x, channels * sizeof(float));
    __builtin_memset(scratch + channels, 0, (padded - channels) * sizeof(float));
    x = scratch;
  }

  const float offset = format.centre ? dot_product(x, format.centre, padded) : 0;
  if constexpr (kScaled<Dot>) {
    const auto [scale, length, error, sums] = quantise<Dot, OneRow>({format, x, scratch, padded});
    out.rows[row] = {offset, scale, kPaired<Dot> ? sum_lanes(Floats(sums)) : 0, {length, error}};
    x = scratch;
  } else {
    out.rows[row] = {offset, 1, 0, {}};
  }

  Word* words = left_row<Dot>(out.words, format.chunks, row) +
                range.chunks_before * Dot::kParts * kTileChunkWords;
  for (Index chunk = 0; chunk < chunks; ++chunk, x += kChannels) {
    for (Index k = 0; k < kChannels; k += kChunkWords, next_row += kCacheLine)
      prefetch<2>(next_row);
    for (int part = 0; part < Dot::kParts; ++part, words += kTileChunkWords) {
      for (int i = 0; i < kChunkWords; i += kLanes) store(words + i, Dot::pack(x + i, part));
    }
  }
}

template <DType Type>
inline void pack_transposed_rows(const Operand& a, const PackRange& range, Index chunks,
                                 Word* words) {
  copy_squares<Type, false, true>(
      a, range, [=](std::size_t line, std::size_t chunk, std::size_t i) {
        return left_row<Float32Dot>(words, chunks, Index(line + i)) + chunk * kTileChunkWords;
      });
}

// The rows of a transposed operand, padded with zeros to `channels`. They lie a cache line more
// than that apart, so that a square's do not all fall in one set of the cache.
inline void gather_rows(const Operand& a, const PackRange& range, Index channels, float* out) {
  const Index first = range.first_line;
  copy_squares<DType::float32, false, true>(
      a, {first, range.end_line, 0, channels / kChunkWords, 0},
      [=](std::size_t line, std::size_t chunk, std::size_t i) {
        return out + (line + i - first) * (channels + kChunkWords) + chunk * kChunkWords;
      });
}

inline void pack_left(const Operand& a, const Format& format, const PackRange& range,
                      const PackedLeft& out, float* scratch) {
  if (a.transposed && !format.factors) {
    if constexpr (BFloat16Dot::kParts == 1) {
      if (format.dtype == DType::bfloat16) {
        return pack_transposed_rows<DType::bfloat16>(a, range, format.chunks, out.words);
      }
    }
    // Without an instruction for bfloat16, rows stay float32: two chunks for each of the weights'.
    const Index parts = format.dtype == DType::bfloat16 ? 2 : 1;
    const PackRange in_floats{range.first_line, range.end_line, parts * range.first_chunk,
                              parts * range.end_chunk, parts * range.chunks_before};
    return pack_transposed_rows<DType::float32>(a, in_floats, parts * format.chunks, out.words);
  }
  with_dot(format, [&]<class Dot>(Dot) {
    const Index depth = format.chunks * kChunkWords * kWordChannels<Dot::kType>;
    if (a.transposed) gather_rows(a, range, depth, scratch);
    for (Index row = range.first_line; row < range.end_line; ++row) {
      if (a.transposed) {
        float* const x = scratch + (row - range.first_line) * (depth + kChunkWords);
        pack_row<Dot>(x, depth, 0, format, range, row, out, x);
      } else {
        pack_row<Dot>(a.data + row * a.stride, a.columns, a.stride, format, range, row, out,
                      scratch);
      }
    }
  });
}

// One panel as [channel][32], with zeros past the operand's columns, and on to `channels`.
inline void gather_panel(const Operand& b, Index panel, Index channels, float* out) {
  const PackRange range{panel * kPanelColumns, (panel + 1) * kPanelColumns, 0,
                        channels / kChunkWords, 0};
  const auto place = [=](std::size_t line, std::size_t chunk, std::size_t word) {
    return out + (chunk * kChunkWords + word) * kPanelColumns + line % kPanelColumns;
  };
  b.transposed ? copy_squares<DType::float32, true, true>(b, range, place)
               : copy_squares<DType::float32, false, false>(b, range, place);
}

template <class Dot>
inline void pack_scaled_panel(const Operand& b, const Format& format, Index panel,
                              const PackedRight& out, float* scratch) {
  const Index channels = format.chunks * kChunkWords * kWordChannels<Dot::kType>;
  if (b.data != scratch || b.rows != channels) gather_panel(b, panel, channels, scratch);
  Floats lengths{}, errors{};
  for (Index c = 0; c < kPanelColumns; c += kLanes) {
    const auto [scale, length, error, sums] =
        quantise<Dot, ManyColumns>({format, scratch + c, scratch + c, channels});
    store(out.scales + panel * kPanelColumns + c, scale);
    if (out.sums) store(out.sums + panel * kPanelColumns + c, sums);
    lengths = max(length, lengths);
    errors = max(error, errors);
  }
  if (out.roundings) out.roundings[panel] = {max_lanes(lengths), max_lanes(errors)};
  constexpr Index kApart = kChunkWords * kPanelColumns;
  Word* words = out.words + panel * format.chunks * kPlaneChunkWords;
  for (Index chunk = 0; chunk < format.chunks; ++chunk, words += kPlaneChunkWords) {
    const float* values = scratch + chunk * kWordChannels<Dot::kType> * kApart;
    for (Index i = 0; i < kApart; i += kLanes) {
      store(words + word_at(i / kPanelColumns, out.plane_words) + i % kPanelColumns,
            to_words<Dot::kType>(values + i, kApart));
    }
  }
}

inline void pack_right(const Operand& b, const Format& format, const PackRange& range,
                       const PackedRight& out, float* scratch) {
  with_dot(format, [&]<class Dot>(Dot) {
    if constexpr (kScaled<Dot>) {
      for (Index line = range.first_line; line < range.end_line; line += kPanelColumns) {
        pack_scaled_panel<Dot>(b, format, line / kPanelColumns, out, scratch);
      }
    } else {
      const auto place = [words = out.words, chunks = format.chunks, plane = out.plane_words](
                             std::size_t line, std::size_t chunk, std::size_t word) {
        return words + (line / kPanelColumns * chunks + chunk) * kPlaneChunkWords +
               line % kPanelColumns + word_at(word, plane);
      };
      b.transposed ? copy_squares<Dot::kType, true, true>(b, range, place)
                   : copy_squares<Dot::kType, false, false>(b, range, place);
    }
  });
}

}  // namespace gptkern::cpu::GPTKERN_ISA
