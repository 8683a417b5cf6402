// Attention's two products in int16, for models in every type but float32.
//
// Each query, key and value has its own scale, as have a query's weights for one page, once they
// are multiplied by the values' scales. Each is as fine as it can be while no sum can pass 2^31.
//
// As in the matmul, a word holds numbers i and i + 16 of a chunk of 32: channels in a key, and
// positions among the values. What a query must not see gets a weight of 0. That hides it exactly,
// since integers have no NaN.
#pragma once

#include "cpu/kernels/page.h"
#include "cpu/kernels/quantise.h"
#include "cpu/kernels/small_product.h"

namespace gptkern::cpu::GPTKERN_ISA {

constexpr Index kChunkNumbers = 2 * kChunkWords;

// The word that holds a number, and how many words hold the first `count`.
constexpr Index word_of(Index number) {
  return number / kChunkNumbers * kChunkWords + number % kChunkWords;
}
constexpr Index words_for(Index count) {
  return count / kChunkNumbers * kChunkWords + lesser(count % kChunkNumbers, kChunkWords);
}

// The rows of a page's keys begin with two of scales.
inline float* key_scale_at(const Pages& pages, Index position) { return key_at(pages, position); }
inline float* value_scale_at(const Pages& pages, Index position) {
  return key_at(pages, position) + kPagePositions;
}
inline float* key_words_at(const Pages& pages, Index position) {
  return key_at(pages, position) + kPageScaleRows * kPagePositions;
}

// The most that a vector's largest number and its length may be, in steps.
struct Limits {
  float peak, length;
};
// A score is bounded as one of the matmul's runs is: see kInt16Length.
constexpr Limits kQueryOrKey{kInt16Peak, kInt16Length};
// A mix is at most the largest value times the sum of the weights' sizes, to which rounding adds up
// to 32. And 16,380 x 131,100 is below 2^31. A value's length serves only to carry a NaN.
constexpr Limits kValue{16380, 1e6};
constexpr float kWeightsSum = 4 * kInt16Peak;

// NaN if the second is.
inline float larger(float a, float b) { return a > b ? a : b; }

// What 1 stands for in a query, key or value.
[[gnu::always_inline]] inline float scale_of(const float* x, Index head_dim, Limits limits) {
  Floats squares{}, peaks{};
  for (Index d = 0; d < head_dim; d += kLanes) {
    const Floats v = load(x + d, head_dim - d);
    squares = fma(v, v, squares);
    peaks = max(abs(v), peaks);
  }
  constexpr float kUnderflow = 1e-36f;  // more than the squares can have lost
  const float length = __builtin_sqrtf(sum_lanes(squares) + kUnderflow);
  return larger(max_lanes(peaks) * (1 / limits.peak), length * (1 / limits.length));
}

// The integer is in the low bits: see kRoundingShift.
inline Floats round_scaled(Floats v, float inverse) {
  return fma(v, splat(inverse), splat(kRoundingShift));
}

// 1 or kLanes positions, all in one page. What the page held after them is lost.
inline void append_int16(const Pages pages, Index position, Index count, const float* keys,
                         const float* values, Index stride) {
  float key_inverses[kLanes], value_inverses[kLanes];
  float *key_scales = key_scale_at(pages, position),
        *value_scales = value_scale_at(pages, position);
  for (Index k = 0; k < count; ++k) {
    if (count > 1) {
      prefetch_rows(keys, stride, k + count, k + count + 1, pages.head_dim);
      prefetch_rows(values, stride, k + count, k + count + 1, pages.head_dim);
    }
    key_scales[k] = scale_of(keys + k * stride, pages.head_dim, kQueryOrKey);
    value_scales[k] = scale_of(values + k * stride, pages.head_dim, kValue);
    key_inverses[k] = 1 / key_scales[k];
    value_inverses[k] = 1 / value_scales[k];
  }
  const auto integers = [&](const float* x, Index d, float inverse) {
    return Words(round_scaled(load_channels(x, d, pages.head_dim), inverse));
  };
  store_keys(
      key_words_at(pages, position), count, words_for(pages.head_dim), [&](Index k, Index w) {
        const Index d = w + w / kChunkWords * kChunkWords;
        return Floats(pair_halves(integers(keys + k * stride, d, key_inverses[k]),
                                  integers(keys + k * stride, d + kChunkWords, key_inverses[k])));
      });
  for (Index k = 0; k < count; ++k) {
    const Index slot = position % kPagePositions + k;
    float* row = value_row(pages, position, word_of(slot));
    for (Index d = 0; d < pages.value_width; d += kLanes) {
      const Words v = integers(values + k * stride, d, value_inverses[k]);
      store(row + d, slot % kChunkNumbers < kChunkWords ? v : pair_halves(load<Words>(row + d), v));
    }
  }
}

// A strip's side of a product: 64 numbers for each query, be they channels or weights.
class StripInputs {
 public:
  static constexpr int kVectors = kPagePositions / kLanes;

  // Query q's numbers are rounded after multiplying by `inverse`, and its products multiplied by
  // `scale`.
  void set(Index q, const Floats (&numbers)[kVectors], float inverse, float scale) {
    float rounded[kPagePositions];
    GPTKERN_UNROLL
    for (int v = 0; v < kVectors; ++v)
      store(rounded + v * kLanes, round_scaled(numbers[v], inverse));
    GPTKERN_UNROLL
    for (int line = 0; line < kLines; ++line) {
      const float* chunk = rounded + line / Int16Dot::kParts * kChunkNumbers;
      GPTKERN_UNROLL
      for (int i = 0; i < kChunkWords; i += kLanes) {
        store(&words_[line][q][i], Int16Dot::pack(chunk + i, line % Int16Dot::kParts));
      }
    }
    scales_[q] = scale;
  }

  // Multiplies all the queries by `p.b`, a group at a time. `p.c` is the first query's row.
  // size(q) gives the depth and the columns that are needed up to query q.
  template <class Size>
  void multiply(Index count, Int16Product p, const Size& size) const {
    p.a_stride = kStripQueries * kChunkWords;
    for (Index q = 0; q < count;) {
      const Index rows = q + kGroupQueries <= count ? kGroupQueries : 1;
      const auto [depth, columns] = size(q + rows - 1);
      p.a = &words_[0][0][0] + q * kChunkWords;
      p.a_scales = scales_ + q;
      p.depth = words_for(depth);
      rows == 1 ? product<1>(p, columns) : product<kGroupQueries>(p, columns);
      p.c += rows * p.c_stride;
      q += rows;
    }
  }

 private:
  static constexpr int kLines = kPagePositions / kChunkNumbers * Int16Dot::kParts;

  alignas(64) Word words_[kLines][kStripQueries][kChunkWords];
  float scales_[kStripQueries];
};

struct ProductSize {
  Index depth, columns;
};

// How many keys of the page that starts at `key` query q sees.
inline Index seen_in_page(const Queries& queries, Index q, Index key) {
  const Index seen = keys_seen(queries, q) - key;
  return seen > 0 ? lesser(seen, kPagePositions) : 0;
}

// Writes a row of `scores` for each query, for the pages from position `begin` to `end`.
inline void score_int16(const Pages& pages, const Queries& queries, Index begin, Index end,
                        float* scores, Index stride) {
  StripInputs inputs;
  for (Index first = 0; first < pages.head_dim; first += kPagePositions) {
    const Index channels = lesser(kPagePositions, pages.head_dim - first);
    for (Index q = 0; q < queries.count; ++q) {
      const float* x = queries.data + q * queries.stride + first;
      Floats numbers[StripInputs::kVectors];
      GPTKERN_UNROLL
      for (int v = 0; v < StripInputs::kVectors; ++v) {
        numbers[v] = load_channels(x, v * kLanes, channels);
      }
      const float scale = scale_of(x, channels, kQueryOrKey);
      inputs.set(q, numbers, 1 / scale, scale * queries.scale);
    }
    for (Index key = begin; key < end; key += kPagePositions) {
      inputs.multiply(
          queries.count,
          {.b = reinterpret_cast<Word*>(key_words_at(pages, key)) + word_of(first) * kPagePositions,
           .b_stride = kPagePositions,
           .b_scales = key_scale_at(pages, key),
           .c = scores + key,
           .c_stride = stride,
           .accumulate = first > 0},
          [&](Index q) { return ProductSize{channels, seen_in_page(queries, q, key)}; });
    }
  }
}

// For each query's row of `mixed`: the values of the page at `key`, times its `weights`.
inline void mix_int16(const Pages& pages, const Queries& queries, Index key, const float* weights,
                      Index stride, float* mixed, bool accumulate) {
  StripInputs inputs;
  const float* value_scales = value_scale_at(pages, key);
  for (Index q = 0; q < queries.count; ++q) {
    const Index seen = seen_in_page(queries, q, key);
    Floats numbers[StripInputs::kVectors], sums{}, peaks{};
    GPTKERN_UNROLL
    for (int v = 0; v < StripInputs::kVectors; ++v) {
      const int at = v * kLanes, left = static_cast<int>(seen) - at;
      numbers[v] = Floats{};
      if (left > 0) numbers[v] = load(weights + q * stride + key + at) * load(value_scales + at);
      if (left < kLanes) numbers[v] = lane_numbers() < left ? numbers[v] : Floats{};
      sums += abs(numbers[v]);  // a hook's weights may be negative
      peaks = max(abs(numbers[v]), peaks);
    }
    const float size = larger(max_lanes(peaks), sum_lanes(sums) * (kInt16Peak / kWeightsSum));
    inputs.set(q, numbers, size > kInt16Smallest ? kInt16Peak / size : 0, size * (1 / kInt16Peak));
  }
  const Index width = pages.value_width;
  inputs.multiply(queries.count,
                  {.b = reinterpret_cast<Word*>(value_row(pages, key, 0)),
                   .b_stride = width,
                   .c = mixed,
                   .c_stride = width,
                   .accumulate = accumulate},
                  [&](Index q) { return ProductSize{seen_in_page(queries, q, key), width}; });
}

}  // namespace gptkern::cpu::GPTKERN_ISA
