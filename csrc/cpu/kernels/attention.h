// Attention for one head, a strip of queries at a time: no tokens x tokens matrix ever exists.
//
// Keys are stored transposed. Scores and the mixing of values are then the same small product, in
// which one query alone and six together add in the same order.
#pragma once

#include "cpu/kernels/attention_int16.h"
#include "cpu/kernels/softmax.h"

namespace gptkern::cpu::GPTKERN_ISA {

// A step of decoding finds its page in memory. Its few lines in each row of keys would come one at
// a time, unless all are asked for at once.
inline void prefetch_page_up_to(const Pages& pages, Index position) {
  const Index slots = position % kPagePositions + 1;
  const float* keys = key_at(pages, position + 1 - slots);
  for (Index row = 0; row < pages.key_rows; ++row, keys += kPagePositions) {
    for (Index i = 0; i < slots; i += kChunkWords) prefetch<2>(address_of(keys + i));
  }
  const float* values = value_row(pages, position, 0);
  const Index words = (pages.int16 ? words_for(slots) : slots) * pages.value_width;
  for (Index i = 0; i < words; i += kChunkWords) prefetch<2>(address_of(values + i));
}

inline void append(const Pages& pages, Index position, Index count, const float* keys,
                   const float* values, Index stride) {
  if (position > 0 && count > 0) prefetch_page_up_to(pages, position);
  const auto append_some = pages.int16 ? append_int16 : append_float32;
  for (Index row = 0; row < count;) {
    // Keys are transposed in registers where they fill whole vectors of a page.
    const Index rows = (position + row) % kLanes == 0 && row + kLanes <= count ? kLanes : 1;
    append_some(pages, position + row, rows, keys + row * stride, values + row * stride, stride);
    row += rows;
  }
}

// Up to kStripQueries queries, with a row of scores and a row of mixed values for each.
class Strip {
 public:
  Strip(const Pages& pages, const Queries& queries, float* scratch)
      : pages_(pages),
        queries_(queries),
        keys_(seen(queries.count - 1)),
        // An odd number of cache lines, so that the rows fall in different sets.
        stride_((keys_ + 15) / 32 * 32 + 16),
        mixed_floats_(queries.count * pages.value_width),
        inverse_sums_(scratch),
        scores_(scratch + 32),
        totals_(scores_ + queries.count * stride_),
        mixed_(totals_ + mixed_floats_) {}

  void run() {
    score_pages(0, keys_);
    weigh();
    for (Index key = 0; key < keys_; key += kPagePositions) {
      mix_page(key, mixed_);
      add_to_totals(mixed_);
    }
    write_out();
  }

  // Here each page's mixed values wait in a place of their own, to be added in the same order.
  void run_step(AttentionStep step, Index begin, Index end) {
    const auto mixed_of = [&](Index key) { return mixed_ + key / kPagePositions * mixed_floats_; };
    switch (step) {
      case AttentionStep::score:
        return score_pages(begin, end);
      case AttentionStep::weigh:
        return weigh();
      case AttentionStep::mix:
        for (Index key = begin; key < end; key += kPagePositions) mix_page(key, mixed_of(key));
        return;
      case AttentionStep::total:
        for (Index key = 0; key < keys_; key += kPagePositions) add_to_totals(mixed_of(key));
        return write_out();
    }
  }

 private:
  Index seen(Index q) const { return keys_seen(queries_, q); }

  bool masked(Index q, Index key) const {
    return queries_.mask && !queries_.mask[q * queries_.mask_stride + key];
  }

  // Where the run of keys from `key` that query q attends stops, at `end` at the latest.
  Index run_end(Index q, Index key, Index end) const {
    end = lesser(end, seen(q));
    if (!queries_.mask) return end > key ? end : key;
    while (key < end && !masked(q, key)) ++key;
    return key;
  }

  template <int Rows>
  void score(Index q, Index key) {
    const float* page = key_at(pages_, key);
    product<Rows, SmallProduct>(
        {queries_.data + q * queries_.stride, queries_.stride, page, kPagePositions,
         pages_.head_dim, scores_ + q * stride_ + key, stride_, false, queries_.scale},
        lesser(kPagePositions, seen(q + Rows - 1) - key));
  }

  void score_pages(Index begin, Index end) {
    if (pages_.int16) return score_int16(pages_, queries_, begin, end, scores_, stride_);
    for (Index key = begin; key < end; key += kPagePositions) {
      Index q = 0;
      for (; q + kGroupQueries <= queries_.count; q += kGroupQueries) score<kGroupQueries>(q, key);
      for (; q < queries_.count; ++q) score<1>(q, key);
    }
  }

  // Scores that must not count are replaced, never multiplied by zero: they may be NaN.
  float weigh_keys(Index q) {
    float* row = scores_ + q * stride_;
    const Index keys = seen(q), whole = keys / kLanes * kLanes;
    for (Index key = 0; queries_.mask && key < keys; ++key) {
      if (masked(q, key)) row[key] = -kInfinity;
    }
    if (whole == keys) return exponentiate(row, keys, row);
    const auto inside = lane_numbers() < static_cast<int>(keys - whole);
    store(row + whole, inside ? load(row + whole) : splat(-kInfinity));
    return exponentiate(row, whole + kLanes, row);
  }

  void weigh() {
    for (Index q = 0; q < queries_.count; ++q) inverse_sums_[q] = weigh_keys(q);
    __builtin_memset(totals_, 0, mixed_floats_ * sizeof(float));
  }

  template <int Rows>
  void mix(Index q, Index key, Index end, float* mixed) {
    if (end <= key) return;
    const Index width = pages_.value_width;
    const float* values = value_row(pages_, key, key % kPagePositions);
    product<Rows, SmallProduct>({scores_ + q * stride_ + key, stride_, values, width, end - key,
                                 mixed + q * width, width, true, 1},
                                width);
  }

  void mix_alone(Index q, Index key, Index end, float* mixed) {
    for (end = lesser(end, seen(q)); key < end;) {
      const Index stop = run_end(q, key, end);
      mix<1>(q, key, stop, mixed);
      key = stop + 1;
    }
  }

  // A group goes together as far as all of it attends, and then one query at a time.
  void mix_page(Index key, float* mixed) {
    if (pages_.int16) return mix_int16(pages_, queries_, key, scores_, stride_, mixed);
    // Each page starts from zero: added to one heavy key's value, light ones would be lost.
    __builtin_memset(mixed, 0, mixed_floats_ * sizeof(float));
    const Index end = key + kPagePositions;
    Index q = 0;
    for (; q + kGroupQueries <= queries_.count; q += kGroupQueries) {
      Index common = end;
      for (int r = 0; r < kGroupQueries; ++r) common = run_end(q + r, key, common);
      mix<kGroupQueries>(q, key, common, mixed);
      for (int r = 0; r < kGroupQueries; ++r) mix_alone(q + r, common, end, mixed);
    }
    for (; q < queries_.count; ++q) mix_alone(q, key, end, mixed);
  }

  void add_to_totals(const float* mixed) {
    for (Index i = 0; i < mixed_floats_; i += kLanes) {
      store(totals_ + i, load(totals_ + i) + load(mixed + i));
    }
  }

  void write_out() {
    for (Index q = 0; q < queries_.count; ++q) {
      scale_row(totals_ + q * pages_.value_width, pages_.head_dim, inverse_sums_[q],
                queries_.out + q * queries_.out_stride);
    }
  }

  const Pages pages_;
  const Queries queries_;
  const Index keys_;
  const Index stride_;
  const Index mixed_floats_;
  float* const inverse_sums_;
  float* const scores_;
  float* const totals_;
  float* const mixed_;
};

inline void attend(const Pages& pages, const Queries& queries, float* scratch) {
  for (Index q = 0; q < queries.count; q += kStripQueries) {
    Queries strip = queries;
    strip.data += q * queries.stride;
    strip.count = lesser(kStripQueries, queries.count - q);
    strip.keys += queries.causal ? q : 0;
    if (strip.mask) strip.mask += q * queries.mask_stride;
    strip.out += q * queries.out_stride;
    Strip(pages, strip, scratch).run();
  }
}

inline void attend_step(const Pages& pages, const Queries& queries, AttentionStep step, Index begin,
                        Index end, float* shared) {
  Strip(pages, queries, shared).run_step(step, begin, end);
}

}  // namespace gptkern::cpu::GPTKERN_ISA
