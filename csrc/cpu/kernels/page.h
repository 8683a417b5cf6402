// Where a head's keys and values lie in a page, and how float32 ones get there.
#pragma once

#include "cpu/simd/vector.h"

namespace gptkern::cpu::GPTKERN_ISA {

// A position's column in the first row of keys. Further rows follow at strides of kPagePositions.
inline float* key_at(const Pages& pages, std::size_t position) {
  std::byte* head = pages.table[position / kPagePositions] + pages.offset;
  return reinterpret_cast<float*>(head) + position % kPagePositions;
}

// A row of the values in the page that holds `position`.
inline float* value_row(const Pages& pages, std::size_t position, Index row) {
  return key_at(pages, position - position % kPagePositions) + pages.key_rows * kPagePositions +
         row * pages.value_width;
}

// Query q sees no key from this position on.
inline Index keys_seen(const Queries& queries, Index q) {
  const Index keys = queries.keys + (queries.causal ? q : 0);
  return keys > 0 ? keys : 0;
}

// Channels from `d` of one token's query, key or value, with zeros past its end.
inline Floats load_channels(const float* x, Index d, Index head_dim) {
  // The next task is the next head, and the rows are too far apart for the processor to foresee.
  prefetch<2>(address_of(x) + (d + head_dim) * sizeof(float));
  return d < head_dim ? load(x + d, head_dim - d) : Floats{};
}

// One head's part of some rows, which are too far apart for the processor to foresee.
[[gnu::always_inline]] inline void prefetch_rows(const float* x, Index stride, Index first,
                                                 Index end, Index head_dim) {
  for (Index row = first; row < end; ++row) {
    for (Index d = 0; d < head_dim; d += kChunkWords)
      prefetch<2>(address_of(x) + (row * stride + d) * sizeof(float));
  }
}

// Stores 1 or kLanes keys of `words` words as columns. read(k, w) gives key k's words from w on.
template <class Read>
inline void store_keys(float* column, Index count, Index words, const Read& read) {
  for (Index w = 0; w < words; w += kLanes, column += kLanes * kPagePositions) {
    const Index lanes = lesser(kLanes, words - w);
    if (count == kLanes) {
      Floats square[kLanes];
      GPTKERN_UNROLL
      for (int k = 0; k < kLanes; ++k) square[k] = read(k, w);
      transpose(square);
      for (int lane = 0; lane < lanes; ++lane) store(column + lane * kPagePositions, square[lane]);
    } else {
      const Floats v = read(0, w);
      for (int lane = 0; lane < lanes; ++lane) column[lane * kPagePositions] = v[lane];
    }
  }
}

// 1 or kLanes positions, all in one page.
inline void append_float32(const Pages pages, Index position, Index count, const float* keys,
                           const float* values, Index stride) {
  store_keys(key_at(pages, position), count, pages.head_dim,
             [&](Index k, Index d) { return load_channels(keys + k * stride, d, pages.head_dim); });
  for (Index k = 0; k < count; ++k) {
    float* row = value_row(pages, position, position % kPagePositions + k);
    for (Index d = 0; d < pages.value_width; d += kLanes) {
      store(row + d, load_channels(values + k * stride, d, pages.head_dim));
    }
  }
}

}  // namespace gptkern::cpu::GPTKERN_ISA
