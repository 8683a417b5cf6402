#include "cpu/equalising.h"

#include <bit>
#include <cmath>
#include <span>

namespace gptkern::cpu {
namespace {

// 192 columns tell a channel's size to within a tenth.
constexpr Index kSamplePanels = 6;

float lower_median(std::span<float> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// A few huge weights would give their channel all of the inputs' range, and spoil every other
// column. So no factor may be above `multiple` times both its own channel's usual weight and the
// matrix's.
void limit_factors(std::vector<float>& factors, const std::vector<float>& usual, float multiple) {
  std::vector<float> reordered = usual;
  const float overall = lower_median(reordered);
  for (std::size_t k = 0; k < usual.size(); ++k) {
    const float limit = multiple * std::max(usual[k], overall);
    if (limit > 0 && factors[k] > limit) factors[k] = limit;
  }
}

// A norm's scale and shift tell how large each input will be. The rounding of a product is least
// when a channel's weights and its input are equally large.
void balance_factors(std::vector<float>& factors, const NormView& norm, bool head) {
  std::vector<double> inputs(factors.size());
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    inputs[k] = std::fmax(double{std::abs(norm.scale[k])} + std::abs(norm.shift[k]), 1e-37);
  }
  if (head) {
    std::vector<float> reordered(inputs.begin(), inputs.end());
    const double usual = lower_median(reordered);
    for (double& input : inputs) input = std::clamp(input, usual / 4, usual * 32);
  }
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    factors[k] = static_cast<float>(std::sqrt(factors[k] / inputs[k]));
  }
}

// Powers of two change no bit of a float. The signs keep the sums of a row's own pairs, and of a
// column's, from growing with the depth.
void make_exact(std::vector<float>& factors) {
  for (std::size_t k = 0; k < factors.size(); ++k) {
    const float power = std::bit_cast<float>(std::bit_cast<Word>(1.5f * factors[k]) & 0x7f800000);
    factors[k] = k % 2 == 1 && std::popcount(k) % 2 == 1 ? -power : power;
  }
}

}  // namespace

ChannelStatistics measure_channels(Executor& executor, const PanelSource& source, bool centred) {
  struct Moments {
    double sum = 0, squares = 0;
    float lanes[4] = {};  // the squares again, of every fourth column
  };
  // Fixed slabs, added in order, so that the weights do not depend on the threads.
  const Index channels = source.channels, panels = source.panels();
  const Index slabs = std::min<Index>(panels, 24);
  std::vector<Moments> moments(slabs * channels);
  executor.run(slabs, source.panel_floats(), [&](Index slab, float* values) {
    for (Index panel = panels * slab / slabs; panel < panels * (slab + 1) / slabs; ++panel) {
      source.read(panel, values);
      for (Index k = 0; k < channels; ++k) {
        float sum[4] = {}, squares[4] = {};
        for (Index c = 0; c < kPanelColumns; c += 4) {
          const float* v = values + k * kPanelColumns + c;
          for (int i = 0; i < 4; ++i) sum[i] += v[i];
          for (int i = 0; i < 4; ++i) squares[i] += v[i] * v[i];
        }
        Moments& own = moments[slab * channels + k];
        own.sum += sum[0] + sum[1] + sum[2] + sum[3];
        own.squares += squares[0] + squares[1] + squares[2] + squares[3];
        for (int i = 0; i < 4; ++i) own.lanes[i] += squares[i];
      }
    }
  });

  const std::vector<float> blank(channels);
  ChannelStatistics found{blank, blank, blank};
  const Index groups = 4 * std::clamp<Index>(slabs, 1, 4);
  executor.for_rows(channels, 8 * groups, [&](Index k) {
    double mean = 0, mean_square = 0;
    float squares[16] = {};
    for (Index slab = 0; slab < slabs; ++slab) {
      const Moments& own = moments[slab * channels + k];
      for (int i = 0; i < 4; ++i) squares[slab % 4 * 4 + i] += own.lanes[i];
      mean += own.sum / double(source.columns);
      mean_square += own.squares / double(source.columns);
    }
    if (centred) mean_square -= mean * mean;
    for (float& sum : squares) sum = std::isnan(sum) ? INFINITY : sum;
    const float median = lower_median(std::span(squares).first(groups));
    found.means[k] = static_cast<float>(mean);
    // Past 2^63, the squares have overflowed.
    found.sizes[k] = std::min(static_cast<float>(std::sqrt(mean_square)), 0x1p63f);
    found.usual[k] = std::sqrt(median * float(groups) / float(std::max<Index>(source.columns, 1)));
  });
  return found;
}

PanelSource sample_of(const PanelSource& source) {
  const Index whole = source.columns / kPanelColumns;
  if (whole <= kSamplePanels) return source;
  const auto read = [source, whole](Index panel, float* out) {
    source.read((2 * panel + 1) * whole / (2 * kSamplePanels), out);
  };
  return {source.channels, kSamplePanels * kPanelColumns, read};
}

std::vector<float> equalising_factors(const ChannelStatistics& channels, const Format& format,
                                      const NormView& norm, bool head) {
  std::vector<float> factors = channels.sizes;
  if (factors.empty()) return factors;
  // int8's rotation shares a large input out among 64 channels. The others have to avoid one.
  const bool rotated = format.dtype == DType::int8;
  limit_factors(factors, channels.usual, rotated ? 32 : 2);
  if (!rotated && norm.scale) balance_factors(factors, norm, head);
  // The input of a channel with no measurable weights must not take the range from the others.
  float smallest = INFINITY;
  for (const float factor : factors) smallest = factor > 0 ? std::min(smallest, factor) : smallest;
  for (float& factor : factors) factor = factor > 0 ? factor : std::isinf(smallest) ? 1 : smallest;
  if (format.paired) make_exact(factors);
  return factors;
}

}  // namespace gptkern::cpu
