// With w a column of the head, less the mean column, and x a row, both rotated, and with w' and x'
// their roundings to int8:
//
//     |w x - w' x'|  <=  |w - w'| |x| + |w'| |x - x'|
//
// The mean column adds the same to all of a row's logits, so it changes no comparison. The rounding
// of float32 itself, in the full head and here, is covered by `slack_`. An int16 head rounds x
// too, in its own way, which adds one more term like the last, and so do paired products.
#include "cpu/shortlist.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

namespace gptkern::cpu {
namespace {

// The channels where the final norm's scale is largest carry most of a row's length. Left in, they
// would make the bound too loose to rule anything out.
constexpr Index kExactChannels = 16;
// The lengths in the bound are rounded too, and their squares may underflow.
constexpr float kRelativeMargin = 1.01f, kAbsoluteMargin = 1e-15f;
// Stands in for an estimate that is set aside. It is finite, so that bounds on it are too.
constexpr float kSetAside = -1e37f;
// Times for one panel, in units of one row of a full tile: to come from memory, and for a lone row.
constexpr Index kFetchCost = 12, kLoneRowCost = 4;

// Ties go to even.
float nearest_bfloat16(float value) {
  const Word bits = std::bit_cast<Word>(value);
  return std::isnan(value) ? NAN
                           : std::bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

float length(const float* x, Index count) {
  return x ? std::sqrt(std::inner_product(x, x + count, x, 0.f)) : 0;
}

float longest_column(const float* panel, Index channels) {
  float squares[kPanelColumns] = {};
  for (const float* row = panel; row < panel + channels * kPanelColumns; row += kPanelColumns) {
    for (Index c = 0; c < kPanelColumns; ++c) squares[c] += row[c] * row[c];
  }
  return std::sqrt(std::ranges::max(squares));
}

std::vector<Index> largest_channels(const float* scale, Index channels) {
  std::vector<Index> order(channels);
  std::iota(order.begin(), order.end(), 0);
  // As integers, even NaN has a place in the order.
  std::ranges::stable_sort(order, std::greater{},
                           [&](Index k) { return std::bit_cast<Word>(std::abs(scale[k])); });
  order.resize(std::min(channels, kExactChannels));
  return order;
}

}  // namespace

bool QuantisedHead::suits(const PackedMatrix& head, Index keep) {
  const Format& format = head.format();
  return format.dtype != DType::int8 && !head.bias() && format.channels <= kMaxInt8Channels &&
         keep <= head.panels() / 2;
}

QuantisedHead::QuantisedHead(Executor& executor, Arena& arena, const PackedMatrix& head)
    : head_(head),
      exact_channels_(largest_channels(head.format().norm.scale, head.format().channels)),
      slack_(head.panels()) {
  const Index channels = head.format().channels;
  std::vector<float> kept(channels, 1);
  for (const Index k : exact_channels_) kept[k] = 0;
  rounded_ = std::make_unique<PackedMatrix>(
      executor, arena, panels_of(head),
      PackOptions{.dtype = DType::int8, .centre = true, .kept_channels = kept.data()});

  // A sum of K products errs by at most K 2^-24 |w| |x|. Twice that, and 128 more, leaves room for
  // centring, rotating and scaling, whose operands may be as long as the means.
  const float means =
      length(head.format().centre, channels) + length(rounded_->format().centre, channels);
  const float epsilon = static_cast<float>(2 * channels + 128) * 0x1p-24f;
  means_slack_ = epsilon * means;
  const Index exact = std::ssize(exact_channels_);
  std::vector<float> exact_panels(head.panels() * exact * kPanelColumns);
  executor.run(head.panels(), channels * kPanelColumns, [&](Index panel, float* values) {
    head.read_panel(panel, values);
    slack_[panel] =
        epsilon * (longest_column(values, channels) + kAbsoluteMargin) + 128 * 0x1p-24f * means;
    for (Index i = 0; i < exact; ++i) {
      std::copy_n(values + exact_channels_[i] * kPanelColumns, kPanelColumns,
                  &exact_panels[(panel * exact + i) * kPanelColumns]);
    }
  });
  const auto read_exact = [&](Index panel, float* out) {
    std::copy_n(&exact_panels[panel * exact * kPanelColumns], exact * kPanelColumns, out);
  };
  exact_ = std::make_unique<PackedMatrix>(
      executor, arena, PanelSource{exact, head.columns(), read_exact}, PackOptions{});
}

// The copies were made without a centred head's own mean column. And the mean that the rounded copy
// adds back covers the exact channels too, which the exact copy then counts a second time.
float QuantisedHead::missing_from_estimates(const float* x, const float* operand) const {
  const Format& head = head_.format();
  float missing = head.centre ? std::inner_product(x, x + head.channels, head.centre, 0.f) : 0;
  for (const Index k : exact_channels_) missing -= operand[k] * rounded_->format().centre[k];
  return missing;
}

// Calls use(row, first_panel, panels, estimates) for each slab of each row. The estimates lack a
// constant for each row.
template <class Use>
void Shortlist::for_each_estimate(Executor& executor, const Use& use) const {
  rounded_product_.for_each_slab(executor, [&](const Block& block, Rows values, float* scratch) {
    exact_product_.multiply_block(block, values, true, scratch);
    for (Index r = 0; r < block.rows; ++r) {
      use(block.first_row + r, block.first_panel, block.panels, values[r]);
    }
  });
}

bool Shortlist::rule_out(Executor& executor, const QuantisedHead& quantised, ConstRows x,
                         const Product& full, const Adjustments& adjustments, Index keep,
                         const Logits& logits) {
  const Index full_cost = std::max(x.count, kFetchCost) * logits.panels();
  if (2 * kLoneRowCost * keep * x.count > full_cost || keep > logits.panels()) return false;

  prepare(executor, quantised, x, !adjustments.all.empty());
  panels_ = quantised.head_.panels();
  set_aside_.resize(adjustments.all.size());
  bounds_.resize(x.count * panels_);
  for_each_estimate(executor, [&](Index row, Index first_panel, Index count, float* estimates) {
    const Index first = first_panel * kPanelColumns;
    for (const Adjustment& one : adjustments.of_row(row, first, count * kPanelColumns)) {
      set_aside_[&one - adjustments.all.data()] =
          std::exchange(estimates[one.id - first], kSetAside);
    }
    logits.store(executor.kernels, row, first_panel, count, estimates);
    for (Index panel = first_panel; panel < first_panel + count; ++panel) {
      bounds_[row * panels_ + panel] = error_bound(quantised, full, row, panel);
    }
  });
  wanted_.resize(x.count * panels_);
  executor.run(x.count, keep, [&](Index row, float* scratch) {
    select(quantised, row, adjustments, keep, logits, scratch);
    std::fill_n(logits.peaks[row], panels_, -INFINITY);
  });

  rows_wanting_.assign(logits.panels(), 0);
  for (Index row = 0; row < x.count; ++row) {
    std::transform(rows_wanting_.begin(), rows_wanting_.end(), &wanted_[row * panels_],
                   rows_wanting_.begin(), std::plus{});
  }
  panels_left_.clear();
  Index cost = 0;
  for (Index panel = 0; panel < logits.panels(); ++panel) {
    if (rows_wanting_[panel] == 0) continue;
    panels_left_.push_back(panel);
    cost += kFetchCost + kLoneRowCost * (rows_wanting_[panel] - 1);
  }
  return cost <= full_cost;
}

void Shortlist::estimate_all(Executor& executor, const QuantisedHead& quantised, ConstRows x,
                             const Adjustments& adjustments, const Logits& logits) {
  prepare(executor, quantised, x, !adjustments.all.empty());
  for_each_estimate(executor, [&](Index row, Index first_panel, Index count, float* estimates) {
    const Index first = first_panel * kPanelColumns;
    for (const Adjustment& one : adjustments.of_row(row, first, count * kPanelColumns)) {
      float& estimate = estimates[one.id - first];
      estimate = one.apply(estimate + offsets_[row]) - offsets_[row];
    }
    logits.store(executor.kernels, row, first_panel, count, estimates);
  });
}

void Shortlist::prepare(Executor& executor, const QuantisedHead& quantised, ConstRows x,
                        bool needs_offsets) {
  const Kernels& kernels = executor.kernels;
  const Format& head = quantised.head_.format();
  const Index exact = std::ssize(quantised.exact_channels_);
  const Rows operands{operands_.reserve(x.count * head.channels), x.count, head.channels};
  const Rows exact_inputs{exact_inputs_.reserve(x.count * exact), x.count, exact};
  lengths_.resize(x.count);
  offsets_.assign(x.count, 0);
  executor.for_rows(x.count, 4 * head.channels, [&](Index row) {
    float* operand = operands[row];  // exactly what the full head multiplies
    std::copy_n(x[row], head.channels, operand);
    if (head.dtype == DType::bfloat16 && kernels.rounds_bfloat16_inputs) {
      std::transform(operand, operand + head.channels, operand, nearest_bfloat16);
    }
    lengths_[row] = length(operand, head.channels);
    if (needs_offsets) offsets_[row] = quantised.missing_from_estimates(x[row], operand);
    for (Index i = 0; i < exact; ++i) exact_inputs[row][i] = operand[quantised.exact_channels_[i]];
  });
  rounded_product_.set_left(executor, operands, *quantised.rounded_);
  exact_product_.set_left(executor, exact_inputs, *quantised.exact_);
}

float Shortlist::error_bound(const QuantisedHead& quantised, const Product& full, Index row,
                             Index panel) const {
  const auto times = [](float a, float b) { return (a + kAbsoluteMargin) * (b + kAbsoluteMargin); };
  const auto [x_length, x_error] = rounded_product_.scaling(row).rounding;
  const auto [w_length, w_error] = quantised.rounded_->rounding(panel);
  float bound = times(w_error, x_length) + times(w_length, x_error) +
                quantised.slack_[panel] * (lengths_[row] + kAbsoluteMargin);
  if (const Format& head = quantised.head_.format(); head.dtype == DType::int16 || head.paired) {
    bound += times(quantised.head_.rounding(panel).length, full.scaling(row).rounding.error);
  }
  return kRelativeMargin * bound;
}

// At least `keep` logits reach the keep-th best lower bound, so a panel whose upper bound does not
// holds none of the largest.
void Shortlist::select(const QuantisedHead& quantised, Index row, const Adjustments& adjustments,
                       Index keep, const Logits& estimates, float* scratch) {
  const Index panels = estimates.panels();
  const float *peaks = estimates.peaks[row], *bounds = &bounds_[row * panels_];
  std::uint8_t* wanted = &wanted_[row * panels_];

  const std::span best(scratch, keep);  // a heap of lower bounds, with the least in front
  std::ranges::fill(best, -INFINITY);
  for (Index panel = 0; panel < panels; ++panel) {
    if (!std::isfinite(peaks[panel] - bounds[panel])) {
      std::fill_n(wanted, panels, 1);
      return;
    }
    if (peaks[panel] - bounds[panel] <= best.front()) continue;
    for (Index id = panel * kPanelColumns; id < estimates.end_of(panel); ++id) {
      const float lower = estimates.values[row][id] - bounds[panel];
      if (lower <= best.front()) continue;
      std::ranges::pop_heap(best, std::greater{});
      best.back() = lower;
      std::ranges::push_heap(best, std::greater{});
    }
  }
  const float floor = best.front();
  for (Index panel = 0; panel < panels; ++panel) {
    wanted[panel] = peaks[panel] + bounds[panel] >= floor;
  }

  // A penalty depends on a logit's own size, so here the part that all have in common does count.
  const float common_error =
      kRelativeMargin * quantised.means_slack_ * (lengths_[row] + kAbsoluteMargin);
  for (const Adjustment& one : adjustments.of_row(row)) {
    const Index panel = one.id / kPanelColumns;
    const float estimate = set_aside_[&one - adjustments.all.data()] + offsets_[row];
    const float most = one.apply(estimate + bounds[panel] + common_error);
    if (!(most < floor + offsets_[row] - common_error)) wanted[panel] = 1;
  }
}

}  // namespace gptkern::cpu
