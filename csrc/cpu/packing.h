// Matrices in the matmul's layout and number type, converted once.
#pragma once

#include <bit>
#include <functional>
#include <memory>
#include <vector>

#include "cpu/executor.h"

namespace gptkern::cpu {

// More int8 products than this could overflow their 32-bit sum.
constexpr Index kMaxInt8Channels = 131072;

// The nearest bfloat16, ties to even, in the low half.
inline Word bfloat16_bits(float value) {
  const Word bits = std::bit_cast<Word>(value);
  return value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
}

// From one plane of a matrix of `words` words to the next. It is part of a page over whole pages,
// so that the streams fall in different cache sets.
constexpr Index plane_words(Index words, Index planes) {
  constexpr Index kPageWords = 1024;
  return round_up(words / planes, kPageWords) + kPageWords / planes;
}

// A float32 matrix that is read a panel at a time, as [channel][32] with zeros past its last
// column.
struct PanelSource {
  Index channels, columns;
  std::function<void(Index panel, float* out)> read;
};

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
};

class PackedMatrix {
 public:
  PackedMatrix(Executor& executor, Arena& arena, const PanelSource& source,
               const PackOptions& options);
  PackedMatrix(const PackedMatrix&) = delete;

  const PackedView& weights() const { return weights_; }
  Index columns() const { return columns_; }
  Index panels() const { return ceil_div(columns_, kPanelColumns); }
  // The channels, padded to whole chunks.
  Index depth() const { return depth_; }
  const float* bias() const { return bias_.empty() ? nullptr : bias_.data(); }

  // For all types but int8: a panel as stored, and a column with the centre added back.
  void read_panel(Index panel, float* out) const;
  void read_column(Index column, float* out) const;

  // For integers: the longest of a panel's columns as they are multiplied, and of what rounding
  // changed in one.
  struct Rounding {
    float length, error;
  };
  const Rounding& rounding(Index panel) const { return roundings_[panel]; }

 private:
  void measure_channels(Executor& executor, const PanelSource& source, const PackOptions& options);
  void pack_panel(Index panel, float* values, const PackOptions& options);
  void quantise_int16(Index panel, float* values);
  void quantise_int8(Index panel, float* values);
  void round_columns(Index panel, float* values, const float* inverses);
  template <int Depth, class Bits>
  void interleave(Index panel, const float* values, const Bits& bits);
  Word* words_at(Index panel, Index word) const;
  template <class Use>
  void for_each_channel(Index panel, const Use& use) const;

  PackedView weights_{};
  Index columns_, planes_, depth_;
  std::shared_ptr<std::byte> words_;
  std::vector<float> bias_, norm_scale_, norm_shift_, centre_, factors_, scales_;
  std::vector<Word> sums_;
  std::vector<Rounding> roundings_;
};

// For all types but int8. Its centre, if it has one, is left out.
PanelSource panels_of(const PackedMatrix& matrix);

}  // namespace gptkern::cpu
