#include "cpu/packed_matrix.h"

#include <bit>

namespace gptkern::cpu {
namespace {

bool is_scaled(const Format& format) { return format.paired || is_integer(format.dtype); }

bool has_long_columns(const std::vector<Rounding>& panels) {
  if (panels.empty()) return false;
  const auto [shortest, longest] = std::ranges::minmax(panels, {}, &Rounding::length);
  return longest.length > 32 * shortest.length;
}

}  // namespace

PanelSource panels_of(const MatrixView& matrix) {
  constexpr Index kFloat = sizeof(float);
  const auto read = [m = matrix](Index panel, float* out) {
    const bool transposed = m.column_stride != kFloat;
    const MatrixView stored = transposed ? m.transposed() : m;
    if (stored.column_stride == kFloat && stored.row_stride % kFloat == 0) {
      const Operand b{reinterpret_cast<const float*>(m.data), stored.rows, stored.columns,
                      stored.row_stride / kFloat, transposed};
      return active_kernels().gather_panel(b, panel, round_up(m.rows, kChunkWords), out);
    }
    const Index first = panel * kPanelColumns, width = std::min(kPanelColumns, m.columns - first);
    std::fill_n(out, m.rows * kPanelColumns, 0.f);
    for (Index k = 0; k < m.rows; ++k) {
      const std::byte* row = m.data + k * m.row_stride + first * m.column_stride;
      MatrixView{row, 1, width, 0, m.column_stride}.copy_to(out + k * kPanelColumns);
    }
  };
  return {matrix.rows, matrix.columns, read};
}

PanelSource panels_of(const PackedMatrix& matrix) {
  const auto read = [&matrix](Index panel, float* out) { matrix.read_panel(panel, out); };
  return {matrix.format().channels, matrix.columns(), read};
}

PackedMatrix::PackedMatrix(Executor& executor, Arena& arena, const PanelSource& source,
                           const PackOptions& options)
    : format_{
          .dtype = options.dtype,
          .channels = source.channels,
          .chunks = ceil_div(source.channels, chunk_channels(options.dtype)),
          .paired = options.pairs && options.dtype == DType::float32 && executor.kernels.has_pairs},
      columns_(source.columns),
      planes_(executor.kernels.tuning.planes) {
  const bool int8 = options.dtype == DType::int8;
  require(!int8 || source.channels <= kMaxInt8Channels,
          "an int8 matrix may have at most 131,072 rows");
  packed_.plane_words = plane_words(format_, panels(), planes_);
  words_ = arena.take(planes_ * packed_.plane_words * Index{sizeof(Word)});
  packed_.words = reinterpret_cast<Word*>(words_.get());
  format_.bounded = options.head || options.kept_channels;  // for the shortlist
  keep_bias_and_norm(options);

  // The factors of pairs are powers of two, for which a sample will do, unless it has missed
  // weights that then make some columns very long.
  if (is_scaled(format_) || options.centre)
    measure(executor, format_.paired ? sample_of(source) : source, options);
  pack(executor, source, options);
  if (format_.paired && has_long_columns(roundings_)) {
    measure(executor, source, options);
    pack(executor, source, options);
  }
  // A model is saved from here, so a weight that pairs would change sends its matrix the plain way.
  if (format_.paired && std::ranges::any_of(roundings_, &Rounding::error)) {
    format_.paired = false;
    pack(executor, source, options);
  }
}

void PackedMatrix::keep_bias_and_norm(const PackOptions& options) {
  if (options.bias) bias_.assign(options.bias, options.bias + columns_);
  if (!options.norm.scale) return;
  norm_scale_.assign(options.norm.scale, options.norm.scale + format_.channels);
  if (options.dtype == DType::int8) {
    // The shift moves into the bias, where it takes none of the activations' range.
    norm_shift_.resize(format_.channels);
    bias_.resize(columns_);
  } else {
    norm_shift_.assign(options.norm.shift, options.norm.shift + format_.channels);
  }
  format_.norm = {norm_scale_.data(), norm_shift_.data(), options.norm.eps};
}

// Finds the centre and the factors, and makes room for what scaling gives.
void PackedMatrix::measure(Executor& executor, const PanelSource& source,
                           const PackOptions& options) {
  // First, so that more columns than memory holds are refused before a walk over them.
  if (is_scaled(format_)) scales_.resize(panels() * kPanelColumns);
  const ChannelStatistics channels = measure_channels(executor, source, options.centre);
  if (options.centre) {
    centre_ = channels.means;
    centre_.resize(depth_of(format_));
    format_.centre = centre_.data();
  }
  if (!is_scaled(format_)) return;
  factors_ = equalising_factors(channels, format_, options.norm, options.head);
  if (options.kept_channels) std::copy_n(options.kept_channels, format_.channels, factors_.begin());
  factors_.resize(depth_of(format_));
  // A channel whose factor is 0 is left out.
  inverse_factors_ = factors_;
  for (float& factor : inverse_factors_) factor = factor == 0 ? 0 : 1 / factor;
  format_.factors = factors_.data();
  format_.inverse_factors = inverse_factors_.data();
  roundings_.resize(panels());
  packed_.scales = scales_.data();
  packed_.roundings = roundings_.data();
  if (format_.dtype == DType::int16) return;
  sums_.resize(panels() * kPanelColumns);
  packed_.sums = sums_.data();
}

void PackedMatrix::pack(Executor& executor, const PanelSource& source, const PackOptions& options) {
  const Index channels = format_.channels, floats = depth_of(format_) * kPanelColumns;
  const bool shift_to_bias = options.dtype == DType::int8 && options.norm.scale;
  executor.run(panels(), floats, [&](Index panel, float* values) {
    const Index first = panel * kPanelColumns, width = std::min(kPanelColumns, columns_ - first);
    source.read(panel, values);
    float shifted[kPanelColumns] = {};
    for (Index k = 0; shift_to_bias && k < channels; ++k) {
      const float shift = options.norm.shift[k];
      for (Index c = 0; c < kPanelColumns; ++c) shifted[c] += shift * values[k * kPanelColumns + c];
    }
    for (Index c = 0; shift_to_bias && c < width; ++c) bias_[first + c] += shifted[c];
    for (Index k = 0; options.centre && k < channels; ++k) {
      const float centre = centre_[k];
      for (Index c = 0; c < width; ++c) values[k * kPanelColumns + c] -= centre;
    }
    executor.kernels.pack_right({values, channels, kPanelColumns, kPanelColumns}, format_,
                                {0, kPanelColumns, 0, format_.chunks, 0}, from_panel(panel),
                                values);
  });
}

PackedRight PackedMatrix::from_panel(Index panel) const {
  PackedRight part = packed_;
  part.words += panel * panel_words(format_) / planes_;
  if (part.scales) part.scales += panel * kPanelColumns;
  if (part.sums) part.sums += panel * kPanelColumns;
  if (part.roundings) part.roundings += panel;
  return part;
}

// Calls use(channel, value), where value(c) gives that channel of the panel's column c.
template <class Use>
void PackedMatrix::for_each_channel(Index panel, const Use& use) const {
  const PackedRight own = from_panel(panel);
  const bool whole = format_.dtype == DType::float32;
  const int plane_bits = std::countr_zero(Word(planes_));
  for (Index k = 0; k < format_.channels; ++k) {
    const Index word = whole ? k : k / (2 * kChunkWords) * kChunkWords + k % kChunkWords;
    const Word* words =
        own.words + (word & (planes_ - 1)) * own.plane_words + (word >> plane_bits) * kPanelColumns;
    const int shift = whole || k / kChunkWords % 2 == 1 ? 0 : 16;
    const Word mask = whole ? 0xffffffff : 0xffff0000;
    const float factor = own.scales ? factors_[k] : 1, *scales = own.scales;
    if (format_.dtype == DType::int16) {
      use(k, [=](Index c) { return float(int(words[c] << shift) >> 16) * scales[c] * factor; });
    } else if (format_.paired) {
      use(k, [=](Index c) { return std::bit_cast<float>(words[c]) * scales[c] * factor; });
    } else {
      use(k, [=](Index c) { return std::bit_cast<float>(words[c] << shift & mask); });
    }
  }
}

void PackedMatrix::read_panel(Index panel, float* out) const {
  for_each_channel(panel, [out](Index k, auto value) {
    for (Index c = 0; c < kPanelColumns; ++c) out[k * kPanelColumns + c] = value(c);
  });
}

void PackedMatrix::read_column(Index column, float* out) const {
  for_each_channel(column / kPanelColumns, [&](Index k, auto value) {
    const float stored = value(column % kPanelColumns);
    out[k] = format_.centre ? stored + format_.centre[k] : stored;
  });
}

void PackedMatrix::unpack(Executor& executor, bool transposed, float* out) const {
  require(format_.dtype == DType::float32, "only float32 weights can be read back");
  const Index channels = format_.channels;
  executor.run(panels(), channels * kPanelColumns, [&](Index panel, float* values) {
    const Index first = panel * kPanelColumns, width = std::min(kPanelColumns, columns_ - first);
    read_panel(panel, values);
    for (Index k = 0; !transposed && k < channels; ++k) {
      std::copy_n(values + k * kPanelColumns, width, out + k * columns_ + first);
    }
    for (Index c = 0; transposed && c < width; ++c) {
      float* const row = out + (first + c) * channels;
      for (Index k = 0; k < channels; ++k) row[k] = values[k * kPanelColumns + c];
    }
  });
}

}  // namespace gptkern::cpu
