// Attention for one head, a strip of queries at a time: no tokens x tokens matrix ever exists.
//
// Keys are stored transposed. Scores and the mixing of values are then the same small product, in
// which one query alone and six together add in the same order.
#pragma once

#include "cpu/kernels/small_product.h"
#include "cpu/kernels/softmax.h"

namespace gptkern::cpu::GPTKERN_ISA {

constexpr int kGroupQueries = 6;  // x 4 vectors = 24 accumulators of 32, or x 2 = 12 of 16

inline void store_page(float* p, Floats v) { store(p, v); }
inline void store_page(BFloat16* p, Floats v) {
  using Shorts = BFloat16 __attribute__((vector_size(kLanes * sizeof(BFloat16))));
  store(p, __builtin_convertvector(Words(v) >> 16, Shorts));
}

inline void put(float* p, Floats v, int lane) { *p = v[lane]; }
inline void put(BFloat16* p, Floats v, int lane) {
  *p = static_cast<BFloat16>(Words(v)[lane] >> 16);
}

// Where a position's key begins. Its further channels follow at strides of kPagePositions.
template <class Element>
inline Element* key_at(const Pages& pages, std::size_t position) {
  std::byte* head = pages.table[position / kPagePositions] + pages.offset;
  return reinterpret_cast<Element*>(head) + position % kPagePositions;
}

template <class Element>
inline Element* value_at(const Pages& pages, std::size_t position) {
  const std::size_t slot = position % kPagePositions;
  return key_at<Element>(pages, position - slot) + pages.head_dim * kPagePositions +
         slot * pages.value_width;
}

template <class Element>
inline void append_to(const Pages pages, Index position, Index count, const float* keys,
                      const float* values, Index stride, bool round) {
  const Index head_dim = pages.head_dim;
  const auto read = [&](const float* rows, Index row, Index d) {
    // The next task is the next head, and the rows are too far apart for the processor to foresee.
    prefetch<2>(address_of(rows + row * stride + d) + head_dim * sizeof(float));
    const Floats v = load(rows + row * stride + d, head_dim - d);
    return round ? round_to_bfloat16(v) : v;
  };
  for (Index row = 0; row < count;) {
    const Index at = position + row;
    Element* key = key_at<Element>(pages, at);
    // Keys are transposed in registers where they fill whole vectors of a page.
    const bool whole = at % kLanes == 0 && row + kLanes <= count;
    for (Index d = 0; d < head_dim; d += kLanes, key += kLanes * kPagePositions) {
      const Index lanes = lesser(kLanes, head_dim - d);
      if (whole) {
        Floats square[kLanes];
        GPTKERN_UNROLL
        for (int r = 0; r < kLanes; ++r) square[r] = read(keys, row + r, d);
        transpose(square);
        for (int r = 0; r < lanes; ++r) store_page(key + r * kPagePositions, square[r]);
      } else {
        const Floats v = read(keys, row, d);
        for (int lane = 0; lane < lanes; ++lane) put(key + lane * kPagePositions, v, lane);
      }
    }
    row += whole ? kLanes : 1;
  }
  for (Index row = 0; row < count; ++row) {
    Element* value = value_at<Element>(pages, position + row);
    for (Index d = 0; d < pages.value_width; d += kLanes)
      store_page(value + d, read(values, row, d));
  }
}

inline void append(const Pages& pages, Index position, Index count, const float* keys,
                   const float* values, Index stride, bool round) {
  pages.bfloat16 ? append_to<BFloat16>(pages, position, count, keys, values, stride, true)
                 : append_to<float>(pages, position, count, keys, values, stride, round);
}

// Up to kStripQueries queries, with a row of scores and a row of mixed values for each.
template <class Element>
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
  // Query q sees no key from this position on.
  Index seen(Index q) const {
    const Index keys = queries_.keys + (queries_.causal ? q : 0);
    return keys > 0 ? keys : 0;
  }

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
    const Element* page = key_at<Element>(pages_, key);
    product<Rows, Element>(
        {queries_.data + q * queries_.stride, queries_.stride, page, kPagePositions,
         pages_.head_dim, scores_ + q * stride_ + key, stride_, false, queries_.scale},
        lesser(kPagePositions, seen(q + Rows - 1) - key));
  }

  void score_pages(Index begin, Index end) {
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
    const Element* values = value_at<Element>(pages_, key);
    product<Rows, Element>({scores_ + q * stride_ + key, stride_, values, width, end - key,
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
    pages.bfloat16 ? Strip<BFloat16>(pages, strip, scratch).run()
                   : Strip<float>(pages, strip, scratch).run();
  }
}

inline void attend_step(const Pages& pages, const Queries& queries, AttentionStep step, Index begin,
                        Index end, float* shared) {
  pages.bfloat16 ? Strip<BFloat16>(pages, queries, shared).run_step(step, begin, end)
                 : Strip<float>(pages, queries, shared).run_step(step, begin, end);
}

}  // namespace gptkern::cpu::GPTKERN_ISA
