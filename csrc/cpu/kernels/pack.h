// The one packer: it lays out either side of a product for the tile, at load or just before use.
//
// The tile wants the left side's words to run along the channels, and the right side's across them.
// Either may be stored either way, so half of the four cases transpose. A scaled format takes each
// line through scratch memory, and the others go straight from where they lie.
#pragma once

#include "cpu/kernels/layer_norm.h"
#include "cpu/kernels/pair_scaling.h"
#include "cpu/kernels/quantise.h"
#include "cpu/kernels/squares.h"

namespace gptkern::cpu::GPTKERN_ISA {

constexpr Rounding kUnbounded{kInfinity, kInfinity};

inline float dot_product(const float* a, const float* b, Index count) {
  Floats sums{};
  for (Index i = 0; i < count; i += kLanes) sums = fma(load(a + i), load(b + i), sums);
  return sum_lanes(sums);
}

inline Index row_words(const Format& format) {
  return format.chunks * kChunkWords * with_dot(format, []<class Dot>(Dot) { return Dot::kParts; });
}

template <Index Channels>
[[gnu::always_inline]] inline void prefetch_chunk(std::uintptr_t row, Index chunk) {
  for (Index k = 0; k < Channels; k += kChunkWords) {
    prefetch<2>(row + (chunk * Channels + k) * sizeof(float));
  }
}

// Its norm, its scaling, and its layout.
template <class Dot>
inline void pack_row(const float* x, Index channels, Index stride, const Format& format,
                     const PackRange& range, Index row, const PackedLeft& out, float* scratch) {
  constexpr Index kChannels = kChunkWords * kWordChannels<Dot::kType>;
  const Index chunks = range.end_chunk, padded = chunks * kChannels;
  const std::uintptr_t next_row = address_of(x) + stride * sizeof(float);
  if (format.norm.scale) {
    layer_norm(x, nullptr, channels, format.norm, scratch, nullptr);
    x = scratch;
  }
  if (padded > channels) {
    __builtin_memmove(scratch, x, channels * sizeof(float));
    __builtin_memset(scratch + channels, 0, (padded - channels) * sizeof(float));
    x = scratch;
  }

  RowScaling& scaling = out.rows[row];
  scaling = {format.centre ? dot_product(x, format.centre, padded) : 0, 1, 0, kUnbounded};
  Word* const words = left_row<Dot>(out.words, format.chunks, row) +
                      range.chunks_before * Dot::kParts * kTileChunkWords;
  const auto put = [words](Index chunk, Index i, const float* values) {
    for (int part = 0; part < Dot::kParts; ++part) {
      store(words + (chunk * Dot::kParts + part) * kTileChunkWords + i, Dot::pack(values, part));
    }
  };

  if constexpr (kInteger<Dot>) {
    Quantiser<Dot, OneRow, true> line{format.factors, scratch};
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      prefetch_chunk<kChannels>(next_row, chunk);
      line.take(chunk, [=](Index i) { return load(x + chunk * kChannels + i); });
    }
    line.find_scale(chunks);
    scaling.scale = line.scale;
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      line.round(chunk, [&](Index i, const float* values) { put(chunk, i, values); });
    }
    if (format.bounded) scaling.rounding = line.bounds(chunks);
  } else {
    if constexpr (kPaired<Dot>) {
      const auto [scale, bounds, pairs] = scale_for_pairs<OneRow>(format, x, scratch, padded);
      scaling = {scaling.offset, scale, sum_lanes(pairs), bounds};
      x = scratch;
    }
    for (Index chunk = 0; chunk < chunks; ++chunk, x += kChannels) {
      prefetch_chunk<kChannels>(next_row, chunk);
      for (int i = 0; i < kChunkWords; i += kLanes) put(chunk, i, x + i);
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

// Has each of `lines` take a vector's worth of the stored columns of `x`, from `first` on, where
// they lie. Past its edges they take zeros.
template <class Lines, Index Count>
[[gnu::always_inline]] inline void take_columns(const Operand x, Index first, Index chunks,
                                                const float* factors, float* scratch,
                                                Lines (&lines)[Count]) {
  constexpr Index kRows = Lines::kChunk, kRowsAhead = 64;
  for (Index v = 0; v < Count; ++v) lines[v] = {factors, scratch + v * kLanes};
  for (Index chunk = 0; chunk < chunks; ++chunk) {
    // Rows are too short for the processor to foresee. After the last come the next columns.
    const Index row = chunk * kRows, below = row + kRowsAhead;
    const Index ahead = below < x.rows ? below * x.stride : Count * kLanes;
    GPTKERN_KEEP_LOOP
    for (Index v = 0, column = first; v < Count; ++v, column += kLanes) {
      const bool inside = row + kRows <= x.rows && column + kLanes <= x.columns;
      float staged[kRows * kLanes];
      if (!inside) stage(x, row, column, kRows, kLanes, staged);
      const float* const from = inside ? x.data + row * x.stride + column : staged;
      const Index stride = inside ? x.stride : kLanes;
      const Floats centre = inside && x.centre ? load(x.centre + column) : Floats{};
      const std::uintptr_t next = address_of(x.data) + (ahead + column) * sizeof(float);
      lines[v].take(chunk, [=](Index i) {
        prefetch<2>(next + i * stride * sizeof(float));
        return load(from + i * stride) - centre;
      });
    }
  }
  for (Lines& some : lines) some.find_scale(chunks);
}

// Sixteen rows of a transposed operand. They are rounded side by side, and only their words are
// transposed, of which there are fewer.
template <class Dot>
inline void pack_integer_rows(const Operand& a, const Format& format, Index first,
                              const PackedLeft& out, float* scratch) {
  Quantiser<Dot, ManyColumns<kSquareLines>, true> lines[kSquareLines / kLanes];
  take_columns(a, first, format.chunks, format.factors, scratch, lines);
  Word* rows[kSquareLines];
  for (Index r = 0; r < kSquareLines; ++r) {
    rows[r] = left_row<Dot>(out.words, format.chunks, first + r);
    if (first + r >= a.columns) continue;
    out.rows[first + r] = {0, lines[r / kLanes].scale[r % kLanes], 0, kUnbounded};
  }
  for (Index chunk = 0, at = 0; chunk < format.chunks; ++chunk) {
    float squares[Dot::kParts][kChunkWords * kSquareLines];
    for (Index r = 0; r < kSquareLines; r += kLanes) {
      lines[r / kLanes].round(chunk, [&](Index i, const float* values) {
        for (int part = 0; part < Dot::kParts; ++part) {
          store(squares[part] + i * kSquareLines + r, Dot::pack(values, part));
        }
      });
    }
    for (int part = 0; part < Dot::kParts; ++part, at += kTileChunkWords) {
      copy_square<DType::float32, false, true>(squares[part], kSquareLines,
                                               [&](Index r) { return rows[r] + at; });
    }
  }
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
    if constexpr (kInteger<Dot>) {
      for (Index row = range.first_line; a.transposed && row < range.end_line;
           row += kSquareLines) {
        pack_integer_rows<Dot>(a, format, row, out, scratch);
      }
    }
    for (Index row = range.first_line; !a.transposed && row < range.end_line; ++row) {
      pack_row<Dot>(a.data + row * a.stride, a.columns, a.stride, format, range, row, out, scratch);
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
                              const PackedRight out, float* scratch) {
  using Columns = ManyColumns<kPanelColumns>;
  const Index chunks = format.chunks, channels = chunks * kChunkWords * kWordChannels<Dot::kType>;
  const Index first = panel * kPanelColumns;
  const auto put = [=](Index chunk, Index word, Index column, Words words) {
    const Index at = (panel * chunks + chunk) * kPlaneChunkWords + word_at(word, out.plane_words);
    store(out.words + at + column, words);
  };
  RoundingOf<Floats> most{};
  const auto widen = [&most](RoundingOf<Floats> bounds) {
    most = {max(bounds.length, most.length), max(bounds.error, most.error)};
  };

  if constexpr (kInteger<Dot>) {
    Quantiser<Dot, Columns, false> lines[kPanelVectors];
    if (b.transposed) gather_panel(b, panel, channels, scratch);
    take_columns(b.transposed ? Operand{scratch, channels, kPanelColumns, kPanelColumns} : b,
                 b.transposed ? 0 : first, chunks, format.inverse_factors, scratch, lines);
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      for (Index c = 0; c < kPanelColumns; c += kLanes) {
        lines[c / kLanes].round(chunk, [=](Index i, const float* values) {
          put(chunk, i, c, to_words<Dot::kType>(values));
        });
      }
    }
    for (Index c = 0; c < kPanelColumns; c += kLanes) {
      store(out.scales + first + c, lines[c / kLanes].scale);
      if (out.sums) store(out.sums + first + c, lines[c / kLanes].sums);
      if (format.bounded) widen(lines[c / kLanes].bounds(chunks));
    }
    if (!format.bounded) widen({splat(kInfinity), splat(kInfinity)});
  } else {
    if (b.data != scratch || b.rows != channels) gather_panel(b, panel, channels, scratch);
    for (Index c = 0; c < kPanelColumns; c += kLanes) {
      const auto scaled = scale_for_pairs<Columns>(format, scratch + c, scratch + c, channels);
      store(out.scales + first + c, scaled.scale);
      store(out.sums + first + c, scaled.pairs);
      widen(scaled.bounds);
    }
    for (Index i = 0; i < channels * kPanelColumns; i += kLanes) {
      const Index k = i / kPanelColumns;
      put(k / kChunkWords, k % kChunkWords, i % kPanelColumns, load<Words>(scratch + i));
    }
  }
  if (out.roundings) out.roundings[panel] = {max_lanes(most.length), max_lanes(most.error)};
}

inline void pack_right(const Operand& b, const Format& format, const PackRange& range,
                       const PackedRight& out, float* scratch) {
  with_dot(format, [&]<class Dot>(Dot) {
    if constexpr (kInteger<Dot> || kPaired<Dot>) {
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
