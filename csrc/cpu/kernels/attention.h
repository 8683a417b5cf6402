// Attention for one head, forward and backward, a strip of queries at a time: no tokens x tokens
// matrix ever exists.
//
// Keys are stored transposed. Scores and the mixing of values are then the same small product, in
// which one query alone and six together add in the same order.
#pragma once

#include "cpu/kernels/attention_int16.h"
#include "cpu/kernels/dropout.h"
#include "cpu/kernels/plain.h"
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

constexpr Index whole_lines(Index floats) { return (floats + 15) / 16 * 16; }
// An odd number of cache lines, so that rows fall in different sets.
constexpr Index odd_lines(Index floats) { return (floats + 15) / 32 * 32 + 16; }

inline bool masked(const Queries& queries, Index q, Index key) {
  return queries.mask && !queries.mask[q * queries.mask_stride + key];
}

// Sets the scores that query q must not count to -inf, up to the end of a vector, and returns that
// end. They are replaced, never multiplied by zero: they may be NaN.
inline Index hide_keys(const Queries& queries, Index q, float* scores) {
  const Index keys = keys_seen(queries, q), whole = keys / kLanes * kLanes;
  for (Index key = 0; queries.mask && key < keys; ++key) {
    if (masked(queries, q, key)) scores[key] = -kInfinity;
  }
  if (whole == keys) return keys;
  const auto inside = lane_numbers() < static_cast<int>(keys - whole);
  store(scores + whole, inside ? load(scores + whole) : splat(-kInfinity));
  return whole + kLanes;
}

inline void drop_weights(const Queries& queries, Index q, Index count, float* weights) {
  if (queries.dropout.threshold == 0) return;
  dropout(weights, count, queries.dropout_keys[q], queries.dropout, weights);
}

// out = (a @ b^T) * scale, for a few rows of a.
inline void multiply_by_rows(const Operand& a, const Operand& b, float scale, float* out,
                             Index stride) {
  square_tiles({a.data, a.stride, 1, b.data, b.stride, 0, a.columns, b.rows, out, stride, true},
               a.rows);
  for (Index r = 0; r < a.rows; ++r, out += stride) scale_row(out, b.rows, scale, out);
}

// Up to kStripQueries queries, with a row of scores and a row of mixed values for each.
class Strip {
 public:
  Strip(const Pages& pages, const Queries& queries, float* scratch)
      : pages_(pages),
        queries_(queries),
        keys_(seen(queries.count - 1)),
        stride_(odd_lines(keys_)),
        mixed_floats_(queries.count * pages.value_width),
        inverse_sums_(scratch),
        scores_(scratch + 32),
        totals_(scores_ + queries.count * stride_),
        mixed_(totals_ + mixed_floats_) {}

  void run() {
    score_pages(0, keys_);
    weigh();
    for (Index key = 0; key < keys_; key += kPagePositions) {
      if (pages_.int16) {
        mix_int16(pages_, queries_, key, scores_, stride_, totals_, true);
      } else {
        mix_page(key, mixed_);
        add_to_totals(mixed_);
      }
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

  // Where the run of keys from `key` that query q attends stops, at `end` at the latest.
  Index run_end(Index q, Index key, Index end) const {
    end = lesser(end, seen(q));
    if (!queries_.mask) return end > key ? end : key;
    while (key < end && !masked(queries_, q, key)) ++key;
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
    if (const Index width = pages_.head_dim; pages_.plain_keys) {
      return multiply_by_rows({queries_.data, queries_.count, width, queries_.stride},
                              {pages_.plain_keys, end, width, pages_.plain_stride}, queries_.scale,
                              scores_, stride_);
    }
    if (pages_.int16) return score_int16(pages_, queries_, begin, end, scores_, stride_);
    for (Index key = begin; key < end; key += kPagePositions) {
      Index q = 0;
      for (; q + kGroupQueries <= queries_.count; q += kGroupQueries) score<kGroupQueries>(q, key);
      for (; q < queries_.count; ++q) score<1>(q, key);
    }
  }

  // The softmax, but for its division, which waits until the values are mixed.
  void weigh() {
    for (Index q = 0; q < queries_.count; ++q) {
      float* const row = scores_ + q * stride_;
      const Index end = hide_keys(queries_, q, row);
      inverse_sums_[q] = exponentiate(row, end, row);
      if (queries_.pattern) exchange_weights(q, row);
      drop_weights(queries_, q, end, row);
    }
    __builtin_memset(totals_, 0, mixed_floats_ * sizeof(float));
  }

  // Gives a hook query q's weights, or takes them back. Those that it left alone keep their late
  // division, and so their bits.
  void exchange_weights(Index q, float* row) {
    float* const shown = queries_.pattern + q * queries_.pattern_stride;
    const Index keys = seen(q);
    if (!queries_.pattern_edited) return scale_row(row, keys, inverse_sums_[q], shown);
    Index same = 0;
    while (same < keys && shown[same] == row[same] * inverse_sums_[q]) ++same;
    if (same == keys) return;
    __builtin_memcpy(row, shown, keys * sizeof(float));
    inverse_sums_[q] = 1;
  }

  template <int Rows>
  void mix(Index q, Index key, Index end, float* mixed) {
    if (end <= key) return;
    const Index width = pages_.value_width;
    const Index stride = pages_.plain_values ? pages_.plain_stride : width;
    const float* values = pages_.plain_values ? pages_.plain_values + key * stride
                                              : value_row(pages_, key, key % kPagePositions);
    product<Rows, SmallProduct>({scores_ + q * stride_ + key, stride_, values, stride, end - key,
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
    if (pages_.int16) return mix_int16(pages_, queries_, key, scores_, stride_, mixed, false);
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
    if (strip.dropout_keys) strip.dropout_keys += q;
    if (strip.pattern) strip.pattern += q * queries.pattern_stride;
    strip.out += q * queries.out_stride;
    const Index next = q + strip.count;
    prefetch_rows(queries.data, queries.stride, next, lesser(next + kStripQueries, queries.count),
                  pages.head_dim);
    prefetch_rows(strip.out, strip.out_stride, 0, strip.count, pages.head_dim);
    Strip(pages, strip, scratch).run();
  }
}

inline void attend_step(const Pages& pages, const Queries& queries, AttentionStep step, Index begin,
                        Index end, float* shared) {
  Strip(pages, queries, shared).run_step(step, begin, end);
}

// The way back works out a strip's weights P again, so the way there stores nothing.
// With out = P V:
//
//     d_P = d_out V^T      d_scores = P * (d_P - rowsum(P * d_P)) * scale
//     d_Q = d_scores K     d_K^T += Q^T d_scores     d_V^T += d_out^T P
//
// Summing the last two transposed lets all five products read their right side along its rows.
class BackwardHead {
 public:
  static Index scratch_floats(Index keys, Index head_dim) {
    return (4 * head_dim + 2 * kStrip) * odd_lines(keys) + (keys + kStrip) * whole_lines(head_dim);
  }

  BackwardHead(const Queries& queries, const HeadGradients& head, float* scratch)
      : queries_(queries),
        h_(head),
        width_(whole_lines(head.head_dim)),
        stride_(odd_lines(head.keys)),
        weights_(scratch),
        strip_(weights_ + kStrip * stride_),
        keys_(strip_ + kStrip * width_),
        keys_t_(keys_ + head.keys * width_),
        values_t_(keys_t_ + head.head_dim * stride_),
        d_weights_(values_t_ + head.head_dim * stride_),
        d_keys_t_(d_weights_ + kStrip * stride_),
        d_values_t_(d_keys_t_ + head.head_dim * stride_) {}

  void run() {
    const Index stride = queries_.stride, out_stride = queries_.out_stride;
    const Index most = queries_.count > 0 ? keys_seen(queries_, queries_.count - 1) : 0;
    if (reads_in_place(queries_.count, h_.head_dim) && most == h_.keys && most > 0)
      return run_in_place();
    lay_out_columns(h_.k, keys_t_);
    lay_out_columns(h_.v, values_t_);
    lay_out_keys();
    __builtin_memset(d_keys_t_, 0, 2 * h_.head_dim * stride_ * sizeof(float));
    for (Index first = 0; first < queries_.count; first += kStrip) {
      const Index count = lesser(kStrip, queries_.count - first);
      const Index keys = keys_seen(queries_, first + count - 1);
      const float* d_out = h_.d_out + first * out_stride;
      weigh(first, count, keys);
      blocked_product(
          {d_out, out_stride, values_t_, stride_, h_.head_dim, d_weights_, stride_, false, 1},
          count, keys);
      for (Index q = 0; q < count; ++q) softmax_backward(first, q, whole_lines(keys));
      write_d_q(count, keys, h_.d_q + first * stride);
      add_to_columns(queries_.data + first * stride, stride, d_weights_, count, keys, d_keys_t_);
      add_to_columns(d_out, out_stride, weights_, count, keys, d_values_t_);
    }
    transpose_matrix(d_keys_t_, stride_, h_.head_dim, h_.keys, h_.d_k, stride);
    transpose_matrix(d_values_t_, stride_, h_.head_dim, h_.keys, h_.d_v, stride);
  }

 private:
  // The depth of the two products that add to a gradient, which they load and store once a strip.
  static constexpr Index kStrip = 48;

  // For a few queries, the last of which sees every key.
  void run_in_place() const {
    const Index count = queries_.count, stride = queries_.stride, out_stride = queries_.out_stride;
    const Index keys = h_.keys;
    multiply_by_rows({queries_.data, count, width_, stride}, {h_.k, keys, width_, stride},
                     queries_.scale, weights_, stride_);
    __builtin_memset(d_weights_, 0, count * stride_ * sizeof(float));
    multiply_by_rows({h_.d_out, count, width_, out_stride}, {h_.v, keys, width_, stride}, 1,
                     d_weights_, stride_);
    softmax_rows(0, count, keys);
    for (Index q = 0; q < count; ++q) softmax_backward(0, q, whole_lines(keys));
    blocked_product({d_weights_, stride_, h_.k, stride, keys, h_.d_q, stride, false, 1}, count,
                    width_);
    const PlainPiece gradients[] = {{d_weights_, 1, stride_, queries_.data, stride, kStripColumns,
                                     count, width_, h_.d_k, stride, true},
                                    {weights_, 1, stride_, h_.d_out, out_stride, kStripColumns,
                                     count, width_, h_.d_v, stride, true}};
    for (const PlainPiece& piece : gradients) plain_tiles(piece, keys);
  }

  // Products read whole cache lines, so both layouts are padded with zeros.
  void lay_out_columns(const float* x, float* out) const {
    for (Index d = 0; h_.keys % 16 != 0 && d < h_.head_dim; ++d) {
      __builtin_memset(out + d * stride_ + h_.keys / 16 * 16, 0, 16 * sizeof(float));
    }
    transpose_matrix(x, queries_.stride, h_.keys, h_.head_dim, out, stride_);
  }

  void lay_out_keys() const {
    for (Index key = 0; key < h_.keys; ++key) {
      const float* from = h_.k + key * queries_.stride;
      for (Index d = 0; d < width_; d += kLanes) {
        const Index left = h_.head_dim - d;
        store(keys_ + key * width_ + d, left > 0 ? load(from + d, left) : Floats{});
      }
    }
  }

  // The softmax of each query's scores, with zeros for the strip's keys that it does not see.
  void weigh(Index first, Index count, Index keys) const {
    blocked_product({queries_.data + first * queries_.stride, queries_.stride, keys_t_, stride_,
                     h_.head_dim, weights_, stride_, false, queries_.scale},
                    count, keys);
    softmax_rows(first, count, keys);
  }

  void softmax_rows(Index first, Index count, Index keys) const {
    for (Index q = 0; q < count; ++q) {
      float* const row = weights_ + q * stride_;
      Index end = hide_keys(queries_, first + q, row);
      softmax(row, end, row);
      for (; end < whole_lines(keys); end += kLanes) store(row + end, Floats{});
    }
  }

  // Turns a row of d_P into d_scores, and leaves in P the weights that dropout let through.
  void softmax_backward(Index first, Index q, Index keys) const {
    float* const weights = weights_ + q * stride_;
    float* const d = d_weights_ + q * stride_;
    drop_weights(queries_, first + q, keys, d);
    Floats sums{};
    for (Index i = 0; i < keys; i += kLanes) sums = fma(load(weights + i), load(d + i), sums);
    const float mean = sum_lanes(sums), scale = queries_.scale;
    for (Index i = 0; i < keys; i += kLanes) {
      store(d + i, load(weights + i) * (load(d + i) - mean) * scale);
    }
    drop_weights(queries_, first + q, keys, weights);
  }

  void write_d_q(Index count, Index keys, float* d_q) const {
    blocked_product({d_weights_, stride_, keys_, width_, keys, strip_, width_, false, 1}, count,
                    width_);
    for (Index q = 0; q < count; ++q) {
      scale_row(strip_ + q * width_, h_.head_dim, 1, d_q + q * queries_.stride);
    }
  }

  // columns += x^T @ by_key
  void add_to_columns(const float* x, Index x_stride, const float* by_key, Index count, Index keys,
                      float* columns) const {
    transpose_matrix(x, x_stride, count, h_.head_dim, strip_, kStrip);
    blocked_product({strip_, kStrip, by_key, stride_, count, columns, stride_, true, 1},
                    h_.head_dim, keys);
  }

  const Queries queries_;
  const HeadGradients h_;
  const Index width_, stride_;  // of a row of channels, and of a row of keys
  float* const weights_;        // (strip, keys)
  float* const strip_;          // (strip, channels), or its transpose
  float* const keys_;           // (keys, channels)
  float* const keys_t_;         // (channels, keys), as all whose names end so
  float* const values_t_;
  float* const d_weights_;
  float* const d_keys_t_;
  float* const d_values_t_;
};

inline void attend_backward(const Queries& queries, const HeadGradients& head, float* scratch) {
  BackwardHead(queries, head, scratch).run();
}

}  // namespace gptkern::cpu::GPTKERN_ISA
