// Attention for one new token of each sequence, whose cost is the wait for its cache.
//
// A block takes one head. Each team of 8 lanes keeps an online softmax over its own share of the
// positions, and the teams are merged at the end. Past keys do not depend on this step, so they are
// fetched while earlier kernels still run.
#include "cuda/kernels/attention.h"

namespace gptkern::cuda {
namespace {

constexpr int kWarps = kDecodeWarps, kThreads = 32 * kWarps;
constexpr int kTeams = kThreads / 8;
constexpr float kVeryLow = -1e30f;  // the top of a team that has seen no key

// A lane's 8 dimensions of one position.
template <class T>
struct Entry {
  Eight<T> key, value;
};

// Scores are in bits.
struct OnlineSoftmax {
  float top = kVeryLow, sum = 0, out[8] = {};

  GPTKERN_DEVICE void raise_top(float to) {
    const float decay = fast_exp2(top - to);
    top = to;
    sum *= decay;
#pragma unroll
    for (int i = 0; i < 8; ++i) out[i] *= decay;
  }

  // Entries from `count` on are zeros, and get no weight.
  template <class T, int kCount>
  GPTKERN_DEVICE void absorb(const Eight<T>& query, float scale, const Entry<T> (&entries)[kCount],
                             int count) {
    float scores[kCount], highest = top;
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      float product = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) product += query[i] * entries[e].key[i];
      product = reduce_lanes<8>(product, Sum());
      scores[e] = e < count ? product * scale : -INFINITY;
      highest = fmaxf(highest, scores[e]);
    }
    raise_top(highest);
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      const float weight = fast_exp2(scores[e] - top);
      sum += weight;
#pragma unroll
      for (int i = 0; i < 8; ++i) out[i] += weight * entries[e].value[i];
    }
  }

  // Leaves the whole warp's result in each of its four teams.
  GPTKERN_DEVICE void merge_teams() {
    const auto across = [](float value, auto combine) {
      value = combine(value, __shfl_xor_sync(kAllLanes, value, 8));
      return combine(value, __shfl_xor_sync(kAllLanes, value, 16));
    };
    raise_top(across(top, Max()));
    sum = across(sum, Sum());
#pragma unroll
    for (int i = 0; i < 8; ++i) out[i] = across(out[i], Sum());
  }
};

// Three blocks fit a multiprocessor, so a batch's heads wait side by side, and a block can start
// early beside those of the matmul before it. That leaves 80 registers, 32 of them for the cache.
template <class T>
__global__ void __launch_bounds__(kThreads, 3) decode_kernel(Attention p) {
  constexpr int kDepth = 32 * 4 / sizeof(Entry<T>);  // the positions that a team has in flight
  allow_next_kernel();
  const int row = blockIdx.x / p.heads;
  const HeadOfSequence<T> head{p, p.sequences[row], static_cast<int>(blockIdx.x % p.heads)};
  const int cached = head.sequence.start, team = thread_index() / 8, dim = thread_index() % 8 * 8;

  Entry<T> past[kDepth];
  const auto load_past = [&](int first) {
#pragma unroll
    for (int e = 0; e < kDepth; ++e) {
      past[e] = {};
      if (const int position = first + e * kTeams + team; position < cached) {
        const auto [key, value] = head.in_cache(position);
        past[e] = {load_eight(key + dim), load_eight(value + dim)};
      }
    }
  };
  load_past(0);
  for (int position = kDepth * kTeams + team; position < cached; position += kTeams) {
    const auto [key, value] = head.in_cache(position);
    prefetch(key + dim);
    prefetch(value + dim);
  }
  const KeyValue<T> slot = head.in_cache(cached);

  wait_for_earlier_kernels();
  const Eight<T> query = load_eight(head.query(row) + dim);
  const KeyValue<const T> own = head.in_batch(row);
  const Entry<T> newest[1] = {{load_eight(own.key + dim), load_eight(own.value + dim)}};
  const float scale = p.scale * kLog2E;
  OnlineSoftmax softmax;
  if (warp_index() == kWarps - 1) {
    const bool chosen = lane_index() < 8;
    softmax.absorb(query, scale, newest, chosen);
    if (chosen) {
      *reinterpret_cast<Eight<T>*>(slot.key + dim) = newest[0].key;
      *reinterpret_cast<Eight<T>*>(slot.value + dim) = newest[0].value;
    }
  }
  for (int first = 0; first < cached; first += kDepth * kTeams) {
    if (first > 0) load_past(first);
    softmax.absorb(query, scale, past, (cached - first - team + kTeams - 1) / kTeams);
  }
  softmax.merge_teams();

  DecodeShares& shared = *shared_memory<DecodeShares>();
  if (lane_index() < 8) store_eight(shared.outs[warp_index()] + dim, softmax.out);
  if (lane_index() == 0) {
    shared.tops[warp_index()] = softmax.top;
    shared.sums[warp_index()] = softmax.sum;
  }
  __syncthreads();
  if (thread_index() >= kFastHeadDim) return;
  float top = kVeryLow, sum = 0, out = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) top = fmaxf(top, shared.tops[warp]);
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const float decay = fast_exp2(shared.tops[warp] - top);
    sum += decay * shared.sums[warp];
    out += decay * shared.outs[warp][thread_index()];
  }
  store(head.out(row) + thread_index(), out / sum);
}

}  // namespace

void decode_attention(Stream& stream, const Attention& problem, Index sequences) {
  launch(stream, problem.dtype == DType::float32 ? decode_kernel<float> : decode_kernel<BFloat16>,
         decode_attention_grid(sequences, problem.heads), problem);
}

}  // namespace gptkern::cuda
