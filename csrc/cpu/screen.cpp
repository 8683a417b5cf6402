// With w a column of the head, less the mean column, and x a row, both rotated, and with w' and x'
// their roundings to int8:
//
//     |w x - w' x'|  <=  |w - w'| |x| + |w'| |x - x'|
//
// The mean column adds the same to all of a row's logits, so it changes no comparison. The rounding
// of float32 itself, in the full head and here, is covered by `slack_`. An int16 head rounds x
// too, in its own way, which adds one more term like the last.
#include "cpu/screen.h"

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

bool Screen::suits(const PackedMatrix& head, Index keep) {
  const PackedView& weights = head.weights();
  return weights.dtype != DType::int8 && !head.bias() && weights.channels <= kMaxInt8Channels &&
         keep <= head.panels() / 2;
}

Screen::Screen(Executor& executor, Arena& arena, const PackedMatrix& head)
    : head_(head),
      exact_channels_(largest_channels(head.weights().norm.scale, head.weights().channels)),
      slack_(head.panels()) {
  const Index channels = head.weights().channels;
  std::vector<float> kept(channels, 1);
  for (const Index k : exact_channels_) kept[k] = 0;
  rounded_ = std::make_unique<PackedMatrix>(
      executor, arena, panels_of(head),
      PackOptions{.dtype = DType::int8, .centre = true, .kept_channels = kept.data()});

  // A sum of K products errs by at most K 2^-24 |w| |x|. Twice that, and 128 more, leaves room for
  // centring, rotating and scaling, whose operands may be as long as the means.
  const float means =
      length(head.weights().centre, channels) + length(rounded_->weights().centre, channels);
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
float Screen::missing_from_estimates(const float* x, const float* operand) const {
  const PackedView& head = head_.weights();
  float missing = head.centre ? std::inner_product(x, x + head.channels, head.centre, 0.f) : 0;
  for (const Index k : exact_channels_) missing -= operand[k] * rounded_->weights().centre[k];
  return missing;
}

bool ScreenSearch::find_largest(Executor& executor, const Screen& screen, ConstRows x,
                                const Product& full, const Adjustments& adjustments, Index choices,
                                Index keep, Rows logits) {
  const Index panels = ceil_div(choices, kPanelColumns);
  const Index full_cost = std::max(x.count, kFetchCost) * panels;
  if (2 * kLoneRowCost * keep * x.count > full_cost || keep > panels) return false;

  estimate(executor, screen, x, adjustments, choices, keep > 1 ? &logits : nullptr);
  candidates_.clear();
  for (Index row = 0; row < x.count; ++row)
    select(screen, full, row, adjustments, choices, keep, logits[row]);
  // Rows that want the same panel then find it in the cache.
  std::ranges::sort(candidates_, {}, &Candidate::panel);
  Index cost = 0;
  for (std::size_t i = 0; i < candidates_.size(); ++i) {
    cost += i > 0 && candidates_[i].panel == candidates_[i - 1].panel ? kLoneRowCost : kFetchCost;
  }
  if (cost > full_cost) return false;

  executor.for_rows(x.count, choices, 0,
                    [&](Index row, float*) { std::fill_n(logits[row], choices, -INFINITY); });
  executor.run(std::ssize(candidates_), 0, [&](Index task, float*) {
    const auto [row, panel] = candidates_[task];
    full.multiply_panel(row, panel, logits[row] + panel * kPanelColumns);
  });
  return true;
}

void ScreenSearch::estimate_all(Executor& executor, const Screen& screen, ConstRows x,
                                const Adjustments& adjustments, Index choices, Rows logits) {
  estimate(executor, screen, x, adjustments, choices, &logits);
  const float* estimate = set_aside_.data();
  for (Index row = 0; row < x.count; ++row) {
    for (const Adjustment& one : adjustments.of_row(row)) {
      logits[row][one.id] = one.apply(*estimate++ + offsets_[row]) - offsets_[row];
    }
  }
}

// Estimates the logits, less a constant for each row, and sets aside those that will be adjusted.
// Keeps the largest of each panel, and writes them `all` unless that is null.
void ScreenSearch::estimate(Executor& executor, const Screen& screen, ConstRows x,
                            const Adjustments& adjustments, Index choices, const Rows* all) {
  const Kernels& kernels = executor.kernels;
  const PackedView& head = screen.head_.weights();
  const Index exact = std::ssize(screen.exact_channels_), panels = screen.head_.panels();
  const Rows operands{operands_.reserve(x.count * head.channels), x.count, head.channels};
  const Rows exact_inputs{exact_inputs_.reserve(x.count * exact), x.count, exact};
  lengths_.resize(x.count);
  offsets_.assign(x.count, 0);
  set_aside_.resize(adjustments.all.size());
  peaks_.resize(x.count * panels);
  for (Index row = 0; row < x.count; ++row) {
    float* operand = operands[row];  // exactly what the full head multiplies
    std::copy_n(x[row], head.channels, operand);
    if (head.dtype == DType::bfloat16 && kernels.rounds_bfloat16_inputs) {
      std::transform(operand, operand + head.channels, operand,
                     [](float v) { return std::bit_cast<float>(bfloat16_bits(v) << 16); });
    }
    lengths_[row] = length(operand, head.channels);
    if (!adjustments.all.empty()) offsets_[row] = screen.missing_from_estimates(x[row], operand);
    for (Index i = 0; i < exact; ++i) exact_inputs[row][i] = operand[screen.exact_channels_[i]];
  }
  rounded_product_.prepare(executor, operands, *screen.rounded_);
  exact_product_.prepare(executor, exact_inputs, *screen.exact_);

  rounded_product_.for_each_slab(executor, [&](const Block& block, Rows values, float* scratch) {
    exact_product_.multiply_block(block, values, true, scratch);
    const Index begin = block.first_panel * kPanelColumns,
                end = begin + block.panels * kPanelColumns;
    for (Index r = 0; r < block.rows; ++r) {
      const auto changes = adjustments.of_row(block.first_row + r);
      for (auto one = std::ranges::lower_bound(changes, begin, {}, &Adjustment::id);
           one != changes.end() && one->id < end; ++one) {
        set_aside_[&*one - adjustments.all.data()] =
            std::exchange(values[r][one->id - begin], kSetAside);
      }
      for (Index p = 0; p < block.panels; ++p) {
        const Index panel = block.first_panel + p;
        const Index count = std::min(kPanelColumns, choices - panel * kPanelColumns);
        peaks_[(block.first_row + r) * panels + panel] =
            kernels.maximum(values[r] + p * kPanelColumns, count);
        if (!all) continue;
        std::copy_n(values[r] + p * kPanelColumns, kPanelColumns,
                    (*all)[block.first_row + r] + panel * kPanelColumns);
      }
    }
  });
}

// At least `keep` logits reach the keep-th best lower bound, so a panel whose upper bound does not
// holds none of the largest.
void ScreenSearch::select(const Screen& screen, const Product& full, Index row,
                          const Adjustments& adjustments, Index choices, Index keep,
                          const float* estimates) {
  const Index panels = ceil_div(choices, kPanelColumns);
  const float* peaks = &peaks_[row * screen.head_.panels()];
  const RowFacts& facts = rounded_product_.facts(row);
  const float whole_length = lengths_[row] + kAbsoluteMargin;
  const float x_length = facts.length + kAbsoluteMargin, x_error = facts.error + kAbsoluteMargin;
  bounds_.resize(panels);
  lower_.resize(panels);
  bool finite = true;
  for (Index panel = 0; panel < panels; ++panel) {
    const auto [w_length, w_error] = screen.rounded_->rounding(panel);
    bounds_[panel] = kRelativeMargin *
                     ((w_error + kAbsoluteMargin) * x_length +
                      (w_length + kAbsoluteMargin) * x_error + screen.slack_[panel] * whole_length);
    if (screen.head_.weights().dtype == DType::int16) {
      bounds_[panel] += kRelativeMargin * (screen.head_.rounding(panel).length + kAbsoluteMargin) *
                        (full.facts(row).error + kAbsoluteMargin);
    }
    lower_[panel] = peaks[panel] - bounds_[panel];
    finite &= std::isfinite(lower_[panel]);
  }
  const auto best_lower = [&] {
    std::ranges::nth_element(lower_, lower_.begin() + keep - 1, std::greater{});
    return lower_[keep - 1];
  };
  float floor = finite ? best_lower() : 0;
  if (finite && keep > 1) {
    // Likely tokens share panels, so the keep-th best column is well above the keep-th best panel.
    lower_.clear();
    for (Index panel = 0; panel < panels; ++panel) {
      if (peaks[panel] - bounds_[panel] < floor) continue;
      const Index end = std::min(choices, (panel + 1) * kPanelColumns);
      for (Index column = panel * kPanelColumns; column < end; ++column) {
        lower_.push_back(estimates[column] - bounds_[panel]);
      }
    }
    floor = best_lower();
  }
  // A penalty depends on a logit's own size, so here the part that all have in common does count.
  const float common_error = kRelativeMargin * screen.means_slack_ * whole_length;
  auto changes = adjustments.of_row(row);
  for (Index panel = 0; panel < panels; ++panel) {
    bool wanted = !finite || peaks[panel] + bounds_[panel] >= floor;
    for (; !changes.empty() && changes.front().id / kPanelColumns == panel;
         changes = changes.subspan(1)) {
      const float estimate = set_aside_[changes.data() - adjustments.all.data()] + offsets_[row];
      const float most = changes.front().apply(estimate + bounds_[panel] + common_error);
      wanted = wanted || !(most < floor + offsets_[row] - common_error);
    }
    if (wanted) candidates_.push_back({row, panel});
  }
}

}  // namespace gptkern::cpu
