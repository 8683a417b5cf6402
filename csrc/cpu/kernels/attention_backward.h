// Attention for training, there and back, for one head and a strip of queries at a time.
//
// The way back works out a strip's weights P again, so nothing is stored and no tokens x tokens
// matrix exists. With out = P V:
//
//     d_P = d_out V^T      d_scores = P * (d_P - rowsum(P * d_P)) * scale
//     d_Q = d_scores K     d_K^T += Q^T d_scores     d_V^T += d_out^T P
//
// Summing the last two transposed lets all five products read their right side along its rows.
#pragma once

#include "cpu/kernels/dropout.h"
#include "cpu/kernels/small_product.h"
#include "cpu/kernels/softmax.h"

namespace gptkern::cpu::GPTKERN_ISA {

// The depth of the two products that add to a gradient, which they load and store once a strip.
constexpr Index kTrainingStrip = 48;

constexpr Index whole_lines(Index floats) { return (floats + 15) / 16 * 16; }
// An odd number of cache lines, so that rows fall in different sets.
constexpr Index odd_lines(Index floats) { return (floats + 15) / 32 * 32 + 16; }

// out = x^T. It touches nothing outside the two matrices.
inline void transpose_matrix(const float* x, Index stride, Index rows, Index columns, float* out,
                             Index out_stride) {
  for (Index row = 0; row < rows; row += kLanes) {
    for (Index column = 0; column < columns; column += kLanes) {
      const float* from = x + row * stride + column;
      float* to = out + column * out_stride + row;
      if (row + kLanes <= rows && column + kLanes <= columns) {
        Floats square[kLanes];
        GPTKERN_UNROLL
        for (int r = 0; r < kLanes; ++r) square[r] = load(from + r * stride);
        transpose(square);
        GPTKERN_UNROLL
        for (int r = 0; r < kLanes; ++r) store(to + r * out_stride, square[r]);
        continue;
      }
      for (Index r = 0; r < lesser(kLanes, rows - row); ++r) {
        for (Index c = 0; c < lesser(kLanes, columns - column); ++c) {
          to[c * out_stride + r] = from[r * stride + c];
        }
      }
    }
  }
}

// Any number of rows, by 64 x 64 pieces of b that stay in the first-level cache meanwhile.
inline void blocked_product(const SmallProduct& whole, Index rows, Index columns) {
  for (Index column = 0; column < columns; column += 64) {
    const Index width = lesser(64, columns - column);
    Index k = 0;
    do {
      SmallProduct p = whole;
      p.a += k;
      p.b += k * p.b_stride + column;
      p.c += column;
      p.depth = lesser(64, whole.depth - k);
      p.accumulate |= k > 0;
      k += p.depth;
      if (k < whole.depth) p.scale = 1;
      for (Index left = rows; left > 0;) {
        const Index taken = left >= 6 ? 6 : left >= 2 ? 2 : 1;
        taken == 6   ? product<6>(p, width)
        : taken == 2 ? product<2>(p, width)
                     : product<1>(p, width);
        p.a += taken * p.a_stride;
        p.c += taken * p.c_stride;
        left -= taken;
      }
    } while (k < whole.depth);
  }
}

class TrainedHead {
 public:
  static Index scratch_floats(Index keys, Index head_dim) {
    const Index width = whole_lines(head_dim);
    return (4 * head_dim + 2 * kTrainingStrip) * odd_lines(keys) + (keys + kTrainingStrip) * width;
  }

  TrainedHead(const HeadAttention& head, float* scratch)
      : h_(head),
        width_(whole_lines(head.head_dim)),
        stride_(odd_lines(head.keys)),
        weights_(scratch),
        strip_(weights_ + kTrainingStrip * stride_),
        rows_(strip_ + kTrainingStrip * width_),
        keys_t_(rows_ + head.keys * width_),
        values_t_(keys_t_ + head.head_dim * stride_),
        d_weights_(values_t_ + head.head_dim * stride_),
        d_keys_t_(d_weights_ + kTrainingStrip * stride_),
        d_values_t_(d_keys_t_ + head.head_dim * stride_) {}

  void forward(float* out, Index out_stride) {
    lay_out_columns(h_.k, keys_t_);
    lay_out_rows(h_.v);
    for (Index first = 0; first < h_.queries; first += kTrainingStrip) {
      const Index count = lesser(kTrainingStrip, h_.queries - first),
                  keys = seen(first + count - 1);
      weigh(first, count, keys);
      for (Index q = 0; h_.dropout.threshold > 0 && q < count; ++q) {
        float* row = weights_ + q * stride_;
        dropout(row, whole_lines(keys), h_.dropout_keys[first + q], h_.dropout, row);
      }
      mix_rows(weights_, count, keys, out + first * out_stride, out_stride);
    }
  }

  void backward(const float* d_out, Index out_stride, float* d_q, float* d_k, float* d_v) {
    lay_out_columns(h_.k, keys_t_);
    lay_out_columns(h_.v, values_t_);
    lay_out_rows(h_.k);
    __builtin_memset(d_keys_t_, 0, 2 * h_.head_dim * stride_ * sizeof(float));
    for (Index first = 0; first < h_.queries; first += kTrainingStrip) {
      const Index count = lesser(kTrainingStrip, h_.queries - first),
                  keys = seen(first + count - 1);
      const float* d_rows = d_out + first * out_stride;
      weigh(first, count, keys);
      blocked_product(
          {d_rows, out_stride, values_t_, stride_, h_.head_dim, d_weights_, stride_, false, 1},
          count, keys);
      for (Index q = 0; q < count; ++q) softmax_backward(first, q, whole_lines(keys));
      mix_rows(d_weights_, count, keys, d_q + first * h_.stride, h_.stride);
      add_to_columns(h_.q + first * h_.stride, h_.stride, d_weights_, count, keys, d_keys_t_);
      add_to_columns(d_rows, out_stride, weights_, count, keys, d_values_t_);
    }
    transpose_matrix(d_keys_t_, stride_, h_.head_dim, h_.keys, d_k, h_.stride);
    transpose_matrix(d_values_t_, stride_, h_.head_dim, h_.keys, d_v, h_.stride);
  }

 private:
  // Query q sees no key from this position on.
  Index seen(Index q) const {
    const Index keys = h_.causal ? h_.keys - h_.queries + q + 1 : h_.keys;
    return keys > 0 ? keys : 0;
  }

  // Products read whole cache lines, so both layouts are padded with zeros.
  void lay_out_columns(const float* x, float* out) const {
    for (Index d = 0; h_.keys % 16 != 0 && d < h_.head_dim; ++d) {
      __builtin_memset(out + d * stride_ + h_.keys / 16 * 16, 0, 16 * sizeof(float));
    }
    transpose_matrix(x, h_.stride, h_.keys, h_.head_dim, out, stride_);
  }

  void lay_out_rows(const float* x) const {
    for (Index key = 0; key < h_.keys; ++key) {
      for (Index d = 0; d < width_; d += kLanes) {
        const Index left = h_.head_dim - d;
        store(rows_ + key * width_ + d, left > 0 ? load(x + key * h_.stride + d, left) : Floats{});
      }
    }
  }

  // The softmax of each query's scores, with zeros for the strip's keys that it does not see.
  void weigh(Index first, Index count, Index keys) const {
    blocked_product({h_.q + first * h_.stride, h_.stride, keys_t_, stride_, h_.head_dim, weights_,
                     stride_, false, h_.scale},
                    count, keys);
    for (Index q = first; q < first + count; ++q) {
      float* row = weights_ + (q - first) * stride_;
      const Index own = seen(q);
      for (Index key = 0; h_.mask && key < own; ++key) {
        if (!h_.mask[q * h_.mask_stride + key]) row[key] = -kInfinity;
      }
      Index end = own / kLanes * kLanes;
      if (end < own) {
        const auto inside = lane_numbers() < static_cast<int>(own - end);
        store(row + end, inside ? load(row + end) : splat(-kInfinity));
        end += kLanes;
      }
      softmax(row, end, row);
      for (; end < whole_lines(keys); end += kLanes) store(row + end, Floats{});
    }
  }

  // Turns a row of d_P into d_scores, and leaves in P the weights that dropout let through.
  void softmax_backward(Index first, Index q, Index keys) const {
    float* const weights = weights_ + q * stride_;
    float* const d = d_weights_ + q * stride_;
    const bool drops = h_.dropout.threshold > 0;
    if (drops) dropout(d, keys, h_.dropout_keys[first + q], h_.dropout, d);
    Floats sums{};
    for (Index i = 0; i < keys; i += kLanes) sums = fma(load(weights + i), load(d + i), sums);
    const float mean = sum_lanes(sums), scale = h_.scale;
    for (Index i = 0; i < keys; i += kLanes) {
      store(d + i, load(weights + i) * (load(d + i) - mean) * scale);
    }
    if (drops) dropout(weights, keys, h_.dropout_keys[first + q], h_.dropout, weights);
  }

  // out = by_key @ rows_
  void mix_rows(const float* by_key, Index count, Index keys, float* out, Index out_stride) const {
    blocked_product({by_key, stride_, rows_, width_, keys, strip_, width_, false, 1}, count,
                    width_);
    for (Index q = 0; q < count; ++q) {
      scale_row(strip_ + q * width_, h_.head_dim, 1, out + q * out_stride);
    }
  }

  // columns += x^T @ by_key
  void add_to_columns(const float* x, Index x_stride, const float* by_key, Index count, Index keys,
                      float* columns) const {
    transpose_matrix(x, x_stride, count, h_.head_dim, strip_, kTrainingStrip);
    blocked_product({strip_, kTrainingStrip, by_key, stride_, count, columns, stride_, true, 1},
                    h_.head_dim, keys);
  }

  const HeadAttention h_;
  const Index width_, stride_;  // of a row of channels, and of a row of keys
  float* const weights_;        // (strip, keys)
  float* const strip_;          // (strip, channels), or its transpose
  float* const rows_;           // (keys, channels): the values on the way there, the keys back
  float* const keys_t_;         // (channels, keys), as all whose names end so
  float* const values_t_;
  float* const d_weights_;
  float* const d_keys_t_;
  float* const d_values_t_;
};

inline void attend_with_dropout(const HeadAttention& head, float* out, Index out_stride,
                                float* scratch) {
  TrainedHead(head, scratch).forward(out, out_stride);
}

inline void attend_backward(const HeadAttention& head, const float* d_out, Index out_stride,
                            float* d_q, float* d_k, float* d_v, float* scratch) {
  TrainedHead(head, scratch).backward(d_out, out_stride, d_q, d_k, d_v);
}

}  // namespace gptkern::cpu::GPTKERN_ISA
