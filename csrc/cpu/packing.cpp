// Loops here run along a panel's 32 columns, which any compiler turns into vectors.
#include "cpu/packing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

namespace gptkern::cpu {
namespace {

constexpr int kWidth = kPanelColumns;

Index channels_per_word(DType dtype) {
  return dtype == DType::float32 ? 1 : dtype == DType::int8 ? 4 : 2;
}

// A number for each of a panel's columns.
using Columns = std::array<float, kWidth>;

float square(float x) { return x * x; }

Columns peaks(const float* values, Index depth) {
  Columns peak{};
  for (const float* row = values; row < values + depth * kWidth; row += kWidth) {
    for (int c = 0; c < kWidth; ++c) peak[c] = std::max(peak[c], std::abs(row[c]));
  }
  return peak;
}

// A channel whose divisor is 0 is left out.
void divide_channels(float* values, const std::vector<float>& divisors, float gain) {
  for (const float divisor : divisors) {
    const float factor = divisor == 0 ? 0 : gain / divisor;
    for (int c = 0; c < kWidth; ++c) *values++ *= factor;
  }
}

// The Hadamard transform of each block of 64 channels, which makes each column 8 times as long.
void rotate(float* values, Index depth) {
  for (float* block = values; block < values + depth * kWidth; block += kRotationBlock * kWidth) {
    for (Index half = kWidth; half < kRotationBlock * kWidth; half *= 2) {
      for (float* low = block; low < block + kRotationBlock * kWidth; low += 2 * half) {
        for (Index i = 0; i < half; ++i) {
          const float a = low[i], b = low[i + half];
          low[i] = a + b;
          low[i + half] = a - b;
        }
      }
    }
  }
}

float lower_median(std::span<float> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// A few huge weights would give their channel all of the inputs' range, and spoil every other
// column. So no factor may be above `multiple` times both its own channel's usual weight and the
// matrix's.
void limit_factors(std::span<float> factors, const std::vector<float>& usual, float multiple) {
  if (usual.empty()) return;
  std::vector<float> reordered = usual;
  const float overall = lower_median(reordered);
  for (std::size_t k = 0; k < usual.size(); ++k) {
    const float limit = multiple * std::max(usual[k], overall);
    if (limit > 0 && factors[k] > limit) factors[k] = limit;
  }
}

// A norm's scale and shift tell how large each input will be. The rounding of a product is least
// when a channel's weights and its input are equally large.
void balance_factors(std::span<float> factors, const PackOptions& options) {
  std::vector<double> inputs(factors.size());
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const double size = double{std::abs(options.norm.scale[k])} + std::abs(options.norm.shift[k]);
    inputs[k] = std::fmax(size, 1e-37);
  }
  // A head is also read as the embedding, or given a hook's rows. There every channel matters.
  if (options.centre && !inputs.empty()) {
    std::vector<float> reordered(inputs.begin(), inputs.end());
    const double usual = lower_median(reordered);
    for (double& input : inputs) input = std::clamp(input, usual / 4, usual * 32);
  }
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    factors[k] = static_cast<float>(std::sqrt(factors[k] / inputs[k]));
  }
}

}  // namespace

PanelSource panels_of(const MatrixView& matrix) {
  const auto read = [m = matrix](Index panel, float* out) {
    const Index width = std::min<Index>(kWidth, m.columns - panel * kWidth);
    const std::byte* first = m.data + panel * kWidth * m.column_stride;
    if (width < kWidth) std::fill_n(out, m.rows * kWidth, 0.f);
    if (m.column_stride == sizeof(float) && width == kWidth) {
      for (Index k = 0; k < m.rows; ++k) {
        std::memcpy(out + k * kWidth, first + k * m.row_stride, kWidth * sizeof(float));
      }
      return;
    }
    // A cache line of each column at a time, for a matrix that is stored transposed.
    for (Index begin = 0; begin < m.rows; begin += 16) {
      const Index end = std::min(begin + 16, m.rows);
      for (Index c = 0; c < width; ++c) {
        for (Index k = begin; k < end; ++k) {
          const std::byte* value = first + k * m.row_stride + c * m.column_stride;
          std::memcpy(out + k * kWidth + c, value, sizeof(float));
        }
      }
    }
  };
  return {matrix.rows, matrix.columns, read};
}

PanelSource panels_of(const PackedMatrix& matrix) {
  const auto read = [&matrix](Index panel, float* out) { matrix.read_panel(panel, out); };
  return {matrix.weights().channels, matrix.columns(), read};
}

PackedMatrix::PackedMatrix(Executor& executor, Arena& arena, const PanelSource& source,
                           const PackOptions& options)
    : columns_(source.columns), planes_(executor.kernels.planes) {
  const Index channels = source.channels;
  const bool int8 = options.dtype == DType::int8, integers = int8 || options.dtype == DType::int16;
  require(!int8 || channels <= kMaxInt8Channels, "an int8 matrix may have at most 131,072 rows");
  const Index chunk_channels = kChunkWords * channels_per_word(options.dtype);
  depth_ = round_up(channels, chunk_channels);
  weights_.dtype = options.dtype;
  weights_.channels = channels;
  weights_.chunks = depth_ / chunk_channels;
  weights_.plane_words = plane_words(panels() * kWidth * weights_.chunks * kChunkWords, planes_);
  words_ = arena.take(planes_ * weights_.plane_words * Index{sizeof(Word)});
  weights_.words = words_at(0, 0);

  if (options.bias) bias_.assign(options.bias, options.bias + columns_);
  if (options.norm.scale) {
    norm_scale_.assign(options.norm.scale, options.norm.scale + channels);
    // In int8 the shift moves into the bias, where it takes none of the activations' range.
    if (!int8) norm_shift_.assign(options.norm.shift, options.norm.shift + channels);
    if (int8) bias_.resize(columns_);
    norm_shift_.resize(channels);
    weights_.norm = {norm_scale_.data(), norm_shift_.data(), options.norm.eps};
  }
  if (integers) {
    scales_.resize(panels() * kWidth);
    roundings_.resize(panels());
    weights_.scales = scales_.data();
  }
  if (int8) {
    sums_.resize(panels() * kWidth);
    weights_.sums = sums_.data();
  }
  if (integers || options.centre) measure_channels(executor, source, options);

  executor.run(panels(), depth_ * kWidth, [&](Index panel, float* values) {
    source.read(panel, values);
    std::fill(values + channels * kWidth, values + depth_ * kWidth, 0.f);
    pack_panel(panel, values, options);
  });
}

// Finds each channel's mean and root mean square. Equalising by the latter lets a channel's
// precision follow its effect on the output.
void PackedMatrix::measure_channels(Executor& executor, const PanelSource& source,
                                    const PackOptions& options) {
  struct Moments {
    double sum = 0, squares = 0;
    float lanes[4] = {};  // the squares again, of every fourth column
  };
  // Fixed slabs, added in order, so that the weights do not depend on the threads.
  const Index channels = source.channels, slabs = std::min<Index>(panels(), 24);
  std::vector<Moments> moments(slabs * channels);
  executor.run(slabs, channels * kWidth, [&](Index slab, float* values) {
    for (Index panel = panels() * slab / slabs; panel < panels() * (slab + 1) / slabs; ++panel) {
      source.read(panel, values);
      for (Index k = 0; k < channels; ++k) {
        float sum[4] = {}, squares[4] = {};
        for (const float* v = values + k * kWidth; v < values + (k + 1) * kWidth; v += 4) {
          for (int i = 0; i < 4; ++i) sum[i] += v[i];
          for (int i = 0; i < 4; ++i) squares[i] += v[i] * v[i];
        }
        moments[slab * channels + k].sum += sum[0] + sum[1] + sum[2] + sum[3];
        moments[slab * channels + k].squares += squares[0] + squares[1] + squares[2] + squares[3];
        for (int i = 0; i < 4; ++i) moments[slab * channels + k].lanes[i] += squares[i];
      }
    }
  });

  if (options.centre) centre_.resize(depth_);
  factors_.resize(depth_);
  std::vector<float> usual(channels);  // the median over groups of columns
  const Index groups = 4 * std::clamp<Index>(slabs, 1, 4);
  for (Index k = 0; k < channels; ++k) {
    double mean = 0, mean_square = 0;
    float squares[16] = {};
    for (Index slab = 0; slab < slabs; ++slab) {
      for (int i = 0; i < 4; ++i)
        squares[slab % 4 * 4 + i] += moments[slab * channels + k].lanes[i];
      mean += moments[slab * channels + k].sum / columns_;
      mean_square += moments[slab * channels + k].squares / columns_;
    }
    if (options.centre) {
      centre_[k] = static_cast<float>(mean);
      mean_square -= mean * mean;
    }
    // Past 2^63, the squares have overflowed.
    factors_[k] = std::min(static_cast<float>(std::sqrt(mean_square)), 0x1p63f);
    for (float& sum : squares) sum = std::isnan(sum) ? INFINITY : sum;
    const float median = lower_median(std::span(squares).first(groups));
    usual[k] = std::sqrt(median * float(groups) / float(std::max<Index>(columns_, 1)));
  }
  // int8's rotation shares a large input out among 64 channels. int16 has to avoid one.
  const bool int16 = options.dtype == DType::int16;
  limit_factors(factors_, usual, int16 ? 2 : 32);
  if (int16 && options.norm.scale) balance_factors({factors_.data(), usual.size()}, options);
  float smallest = INFINITY;
  for (const float factor : factors_) smallest = factor > 0 ? std::min(smallest, factor) : smallest;
  // The input of a channel with no measurable weights must not take the range from the others.
  for (Index k = 0; k < channels; ++k) {
    if (!(factors_[k] > 0)) factors_[k] = std::isinf(smallest) ? 1 : smallest;
  }
  if (options.kept_channels) std::copy_n(options.kept_channels, channels, factors_.begin());
  weights_.centre = options.centre ? centre_.data() : nullptr;
  weights_.factors = factors_.data();
}

// Puts `Depth` channels in each word, in the order that kChunkWords describes.
template <int Depth, class Bits>
void PackedMatrix::interleave(Index panel, const float* values, const Bits& bits) {
  for (Index word = 0; word < weights_.chunks * kChunkWords; ++word) {
    const float* first =
        values + (word / kChunkWords * kChunkWords * Depth + word % kChunkWords) * kWidth;
    Word words[kWidth] = {};
    for (int j = 0; j < Depth; ++j, first += kChunkWords * kWidth) {
      for (int c = 0; c < kWidth; ++c) words[c] |= bits(first[c]) << 32 / Depth * j;
    }
    std::memcpy(words_at(panel, word), words, sizeof words);
  }
}

void PackedMatrix::pack_panel(Index panel, float* values, const PackOptions& options) {
  const Index channels = weights_.channels;
  const Index width = std::min<Index>(kWidth, columns_ - panel * kWidth);
  if (options.dtype == DType::int8 && options.norm.scale) {
    float shifted[kWidth] = {};
    for (Index k = 0; k < channels; ++k) {
      const float shift = options.norm.shift[k];
      for (int c = 0; c < kWidth; ++c) shifted[c] += shift * values[k * kWidth + c];
    }
    for (Index c = 0; c < width; ++c) bias_[panel * kWidth + c] += shifted[c];
  }
  for (Index k = 0; options.centre && k < channels; ++k) {
    const float centre = centre_[k];
    for (Index c = 0; c < width; ++c) values[k * kWidth + c] -= centre;
  }

  if (options.dtype == DType::float32) {
    interleave<1>(panel, values, [](float v) { return std::bit_cast<Word>(v); });
  } else if (options.dtype == DType::bfloat16) {
    interleave<2>(panel, values, [](float v) { return bfloat16_bits(v); });
  } else if (options.dtype == DType::int16) {
    quantise_int16(panel, values);
    interleave<2>(panel, values, [](float v) { return std::bit_cast<Word>(v) & 0xffff; });
  } else {
    quantise_int8(panel, values);
    interleave<4>(panel, values, [](float v) { return std::bit_cast<Word>(v) & 0xff; });
  }
}

// These two mirror their namesakes in kernels/prepare.h, with one scale for each column.
void PackedMatrix::quantise_int16(Index panel, float* values) {
  divide_channels(values, factors_, 1);
  Columns inverses = peaks(values, depth_), longest;
  for (float& peak : inverses) peak = peak > kInt16Smallest ? kInt16Peak / peak : 0;
  longest.fill(kInt16Length * kInt16Length);
  for (Index run = 0; run < depth_; run += kInt16Run) {
    Columns squares{};
    for (Index k = run; k < std::min(run + kInt16Run, depth_); ++k) {
      for (int c = 0; c < kWidth; ++c) squares[c] += square(values[k * kWidth + c] * inverses[c]);
    }
    for (int c = 0; c < kWidth; ++c) longest[c] = std::max(longest[c], squares[c]);
  }
  for (int c = 0; c < kWidth; ++c) inverses[c] *= kInt16Length / std::sqrt(longest[c]);
  round_columns(panel, values, inverses.data());
}

void PackedMatrix::quantise_int8(Index panel, float* values) {
  divide_channels(values, factors_, 0.125f);
  rotate(values, depth_);
  Columns inverses = peaks(values, depth_);
  for (float& peak : inverses) peak = peak > 1e-35f ? 127 / peak : 0;
  round_columns(panel, values, inverses.data());
}

// Leaves each value times its column's inverse scale as an integer: see kRoundingShift.
void PackedMatrix::round_columns(Index panel, float* values, const float* inverses) {
  Columns inverse, scale, squares{}, errors{};
  std::copy_n(inverses, kWidth, inverse.begin());
  for (int c = 0; c < kWidth; ++c) scale[c] = inverse[c] > 0 ? 1 / inverse[c] : 0;
  Word sums[kWidth] = {};
  for (float* row = values; row < values + depth_ * kWidth; row += kWidth) {
    for (int c = 0; c < kWidth; ++c) {
      const float shifted = row[c] * inverse[c] + kRoundingShift;
      const float rounded = (shifted - kRoundingShift) * scale[c];
      squares[c] += square(rounded);
      errors[c] += square(row[c] - rounded);
      sums[c] += std::bit_cast<Word>(shifted) - std::bit_cast<Word>(kRoundingShift);
      row[c] = shifted;
    }
  }
  for (int c = 0; c < kWidth; ++c) {
    scales_[panel * kWidth + c] = std::isnan(errors[c]) ? NAN : scale[c];
  }
  if (weights_.sums) std::ranges::copy(sums, &sums_[panel * kWidth]);
  roundings_[panel] = {std::sqrt(std::ranges::max(squares)), std::sqrt(std::ranges::max(errors))};
}

// One word of each of a panel's 32 columns.
Word* PackedMatrix::words_at(Index panel, Index word) const {
  const Index line =
      (panel * weights_.chunks * kChunkWords + word) >> std::countr_zero(Word(planes_));
  return reinterpret_cast<Word*>(words_.get()) + (word & (planes_ - 1)) * weights_.plane_words +
         line * kWidth;
}

// Calls use(channel, value), where value(c) gives that channel of the panel's column c.
template <class Use>
void PackedMatrix::for_each_channel(Index panel, const Use& use) const {
  const bool whole = weights_.dtype == DType::float32;
  for (Index k = 0; k < weights_.channels; ++k) {
    const Index word = whole ? k : k / (2 * kChunkWords) * kChunkWords + k % kChunkWords;
    const Word* words = words_at(panel, word);
    const int shift = whole || k / kChunkWords % 2 == 1 ? 0 : 16;
    const Word mask = whole ? 0xffffffff : 0xffff0000;
    if (weights_.dtype == DType::int16) {
      const float factor = factors_[k], *scales = &scales_[panel * kWidth];
      use(k, [=](Index c) { return float(int(words[c] << shift) >> 16) * scales[c] * factor; });
    } else {
      use(k, [=](Index c) { return std::bit_cast<float>(words[c] << shift & mask); });
    }
  }
}

void PackedMatrix::read_panel(Index panel, float* out) const {
  for_each_channel(panel, [out](Index k, auto value) {
    for (int c = 0; c < kWidth; ++c) out[k * kWidth + c] = value(c);
  });
}

void PackedMatrix::read_column(Index column, float* out) const {
  for_each_channel(column / kWidth, [&](Index k, auto value) {
    out[k] = value(column % kWidth) + (weights_.centre ? weights_.centre[k] : 0);
  });
}

}  // namespace gptkern::cpu
