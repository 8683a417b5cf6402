// A right side that is packed once, such as a layer's weights, with its bias and its norm.
#pragma once

#include <memory>
#include <vector>

#include "cpu/equalising.h"

namespace gptkern::cpu {

// More int8 products than this could overflow their 32-bit sum.
constexpr Index kMaxInt8Channels = 131072;

constexpr Index chunk_channels(DType dtype) {
  return kChunkWords * kChannelsPerWord[static_cast<int>(dtype)];
}

// The channels, padded to whole chunks.
constexpr Index depth_of(const Format& format) {
  return format.chunks * chunk_channels(format.dtype);
}

constexpr Index panel_words(const Format& format) {
  return format.chunks * kChunkWords * kPanelColumns;
}

// From one plane of a right side to the next. It is part of a page over whole pages, so that the
// streams fall in different cache sets.
constexpr Index plane_words(const Format& format, Index panels, Index planes) {
  constexpr Index kPageWords = 1024;
  return round_up(panels * panel_words(format) / planes, kPageWords) + kPageWords / planes;
}

PanelSource panels_of(const MatrixView& matrix);

struct PackOptions {
  DType dtype = DType::float32;
  const float* bias = nullptr;
  NormView norm = {};
  // Stores each column less the mean column, and adds that back in float32. GPT-2's logits share a
  // part near -100, which would otherwise use up a short type's few bits.
  bool centre = false;
  // For int8, in place of equalising: 1 for each channel to keep, and 0 for each to leave out.
  const float* kept_channels = nullptr;
  // For float32, in a set that has them: paired products. Their error follows the lengths of a row
  // and a column and not each term's size, which suits a model's layers, but not any numbers at
  // all.
  bool pairs = false;
  bool head = false;  // see equalising_factors
};

class PackedMatrix {
 public:
  PackedMatrix(Executor& executor, Arena& arena, const PanelSource& source,
               const PackOptions& options);
  PackedMatrix(const PackedMatrix&) = delete;

  const Format& format() const { return format_; }
  const PackedRight& packed() const { return packed_; }
  Index columns() const { return columns_; }
  Index panels() const { return ceil_div(columns_, kPanelColumns); }
  const float* bias() const { return bias_.empty() ? nullptr : bias_.data(); }
  // For a scaled format.
  const Rounding& rounding(Index panel) const { return roundings_[panel]; }

  // For all types but int8: a panel as stored, and a column with the centre added back.
  void read_panel(Index panel, float* out) const;
  void read_column(Index column, float* out) const;
  // For float32: all of it, as (channels, columns) unless `transposed`.
  void unpack(Executor& executor, bool transposed, float* out) const;

 private:
  void keep_bias_and_norm(const PackOptions& options);
  void measure(Executor& executor, const PanelSource& source, const PackOptions& options);
  void pack(Executor& executor, const PanelSource& source, const PackOptions& options);
  PackedRight from_panel(Index panel) const;
  template <class Use>
  void for_each_channel(Index panel, const Use& use) const;

  Format format_;
  PackedRight packed_{};
  Index columns_, planes_;
  std::shared_ptr<std::byte> words_;
  std::vector<float> bias_, norm_scale_, norm_shift_, centre_, factors_, inverse_factors_, scales_;
  std::vector<Word> sums_;
  std::vector<Rounding> roundings_;
};

// For all types but int8. Its centre, if it has one, is left out.
PanelSource panels_of(const PackedMatrix& matrix);

}  // namespace gptkern::cpu
