#include "cpu/choice.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace gptkern::cpu {
namespace {

struct Entry {
  float logit;
  Token id;
  float weight;
};
static_assert(sizeof(Entry) + sizeof(float) == kChoiceScratch * sizeof(float));

constexpr auto likelier = [](const Entry& a, const Entry& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
};

double mass(std::span<const Entry> entries) {
  double sum = 0;
  for (const Entry& entry : entries) sum += entry.weight;
  return sum;
}

// The `count` likeliest, in order of id. One pass: a panel or a logit that cannot beat the count-th
// best so far costs one comparison.
std::span<Entry> top_entries(const Logits& logits, Index row, Index count, Entry* entries) {
  const float *values = logits.values[row], *peaks = logits.peaks[row];
  Index size = 0;
  float floor = -INFINITY;
  const auto trim = [&] {
    std::nth_element(entries, entries + count - 1, entries + size, likelier);
    floor = entries[count - 1].logit;
    size = count;
  };
  for (Index panel = 0; panel < logits.panels(); ++panel) {
    if (peaks[panel] <= floor) continue;
    for (Index id = panel * kPanelColumns; id < logits.end_of(panel); ++id) {
      if (values[id] <= floor) continue;
      entries[size++] = {values[id], static_cast<Token>(id), 0};
      if (size == 2 * count) trim();
    }
  }
  if (size > count) trim();
  std::ranges::sort(entries, entries + size, {}, &Entry::id);
  return {entries, entries + size};
}

// The entry at which the likeliest ones reach `wanted` together; those are moved in front of it.
// It halves instead of sorting.
const Entry* crossing_entry(std::span<Entry> entries, double wanted) {
  while (entries.size() > 1) {
    const std::size_t half = entries.size() / 2;
    std::ranges::nth_element(entries, entries.begin() + half, likelier);
    const double upper = mass(entries.first(half));
    entries = upper >= wanted ? entries.first(half) : entries.subspan(half);
    if (upper < wanted) wanted -= upper;
  }
  return entries.data();
}

// The token that the Gumbel-max trick picks among those met so far.
class GumbelMax {
 public:
  explicit GumbelMax(GumbelNoise noise) : noise_(noise) {}

  void meet(Token id, float weight) {
    // -log(1 - u) is at least u, which spares nearly every logarithm.
    const double uniform = noise_.uniform(id);
    if (weight <= score_ * uniform) return;
    const double score = weight / -std::log1p(-uniform);
    if (score <= score_) return;
    score_ = score;
    id_ = id;
  }

  Token id() const { return id_; }

 private:
  GumbelNoise noise_;
  double score_ = 0;
  Token id_ = 0;
};

// The winner among those that top-p and min-p keep, of `total` weight before them.
Token draw_from(std::span<Entry> entries, double total, const Sampling& sampling,
                GumbelNoise noise) {
  const float top_p = sampling.top_p;
  const Entry* end =
      top_p < 1 ? crossing_entry(entries, top_p * total) + 1 : entries.data() + entries.size();
  GumbelMax best(noise);
  for (const Entry* entry = entries.data(); entry != end; ++entry) {
    if (entry->weight >= sampling.min_p) best.meet(entry->id, entry->weight);
  }
  return best.id();
}

Token sample_top_k(const Kernels& kernels, std::span<Entry> entries, float peak,
                   const Sampling& sampling, GumbelNoise noise, float* weights) {
  std::ranges::transform(entries, weights, &Entry::logit);
  kernels.weigh(weights, std::ssize(entries), peak, sampling.temperature, weights);
  for (Entry& entry : entries) entry.weight = *weights++;
  return draw_from(entries, mass(entries), sampling, noise);
}

Token sample_all(const Kernels& kernels, std::span<const float> logits, float peak,
                 const Sampling& sampling, GumbelNoise noise, float* weights, Entry* room) {
  const Index count = std::ssize(logits);
  const float total = kernels.weigh(logits.data(), count, peak, sampling.temperature, weights);
  // The tokens below this weigh less together than what top-p leaves out. The best one weighs 1.
  const float negligible = (1 - sampling.top_p) * total / static_cast<float>(count);
  const float floor = std::clamp(negligible, sampling.min_p, 1.f);
  Entry* end = room;
  for (Token id = 0; id < count; ++id) {
    *end = {logits[id], id, weights[id]};
    end += end->weight >= floor;
  }
  return draw_from({room, end}, total, sampling, noise);
}

Token first_largest(const Logits& logits, Index row, float peak) {
  if (peak == -INFINITY) return 0;
  const auto is_peak = [peak](float v) { return v == peak; };
  const float *values = logits.values[row], *peaks = logits.peaks[row];
  const Index panel = std::find_if(peaks, peaks + logits.panels(), is_peak) - peaks;
  return static_cast<Token>(
      std::find_if(values + panel * kPanelColumns, values + logits.end_of(panel), is_peak) -
      values);
}

}  // namespace

void Logits::store(const Kernels& kernels, Index row, Index first_panel, Index count,
                   const float* from) const {
  std::copy_n(from, count * kPanelColumns, values[row] + first_panel * kPanelColumns);
  for (Index panel = first_panel; panel < first_panel + count; ++panel, from += kPanelColumns) {
    peaks[row][panel] = kernels.maximum(from, end_of(panel) - panel * kPanelColumns);
  }
}

void Logits::process(const Kernels& kernels, Index row, const Adjustments& adjustments) const {
  if (std::isnan(kernels.maximum(peaks[row], panels()))) return;
  adjustments.process(row, std::span(values[row], choices));
  for (Index panel = 0; panel < panels(); ++panel) {
    const Index first = panel * kPanelColumns;
    peaks[row][panel] = kernels.maximum(values[row] + first, end_of(panel) - first);
  }
}

Index logits_needed(const Sampling& sampling) {
  if (sampling.temperature == 0) return 1;
  return sampling.top_k > 0 ? std::min(sampling.top_k, sampling.choices) : sampling.choices;
}

Token choose_token(const Kernels& kernels, const Logits& logits, Index row,
                   const Sampling& sampling, GumbelNoise noise, float* scratch) {
  const float peak = kernels.maximum(logits.peaks[row], logits.panels());
  if (std::isnan(peak)) return kNanPick;
  const Index needed = logits_needed(sampling);
  if (needed == 1 || !std::isfinite(peak)) return first_largest(logits, row, peak);
  Entry* room = reinterpret_cast<Entry*>(scratch + sampling.choices);
  if (needed < sampling.choices) {
    return sample_top_k(kernels, top_entries(logits, row, needed, room), peak, sampling, noise,
                        scratch);
  }
  return sample_all(kernels, std::span(logits.values[row], sampling.choices), peak, sampling, noise,
                    scratch, room);
}

}  // namespace gptkern::cpu
