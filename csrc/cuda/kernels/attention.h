// Where attention finds one head of one sequence.
#pragma once

#include "cuda/kernels/common.h"

namespace gptkern::cuda {

template <class T>
struct KeyValue {
  T* key;
  T* value;
};

template <class T>
struct HeadOfSequence {
  const Attention& problem;
  DeviceSequence sequence;
  int head;

  GPTKERN_DEVICE const T* query(int row) const {
    const auto [row_stride, head_stride] = problem.query_strides;
    return static_cast<const T*>(problem.q) + row * row_stride + head * head_stride;
  }

  GPTKERN_DEVICE T* out(int row) const {
    const auto [row_stride, head_stride] = problem.out_strides;
    return static_cast<T*>(problem.out) + row * row_stride + head * head_stride;
  }

  GPTKERN_DEVICE KeyValue<const T> in_batch(int row) const {
    const Index offset = row * problem.key_strides.row + head * problem.key_strides.head;
    return {static_cast<const T*>(problem.k) + offset, static_cast<const T*>(problem.v) + offset};
  }

  GPTKERN_DEVICE KeyValue<T> in_cache(unsigned position) const {
    T* page = static_cast<T*>(problem.pages[sequence.first_page + position / kPage]);
    const Index slot = Index{head} * 2 * kPage + position % kPage;
    T* key = page + problem.layer_offset + slot * problem.head_dim;
    return {key, key + Index{kPage} * problem.head_dim};
  }

  GPTKERN_DEVICE KeyValue<const T> at(int position) const {
    if (position >= sequence.start) return in_batch(sequence.first_row + position - sequence.start);
    if (sequence.first_page < 0) return in_batch(sequence.prefix_row + position);
    const auto [key, value] = in_cache(position);
    return {key, value};
  }
};

}  // namespace gptkern::cuda
