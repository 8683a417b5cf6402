// The choice of token, a block for each sequence.
//
// Nothing is sorted. Each token has a key that orders it by logit and then by id; top-k and top-p
// are each a cut in that order, found ten bits at a time. Probabilities are summed as integers, so
// the order of the additions cannot change the result.
#include <algorithm>
#include <cfloat>

#include "cuda/kernels/common.h"

namespace gptkern::cuda {
namespace {

using Key = std::uint64_t;
using Mass = std::uint64_t;

constexpr int kMostThreads = 1024;
constexpr int kDigitBits = 10, kBins = 1 << kDigitBits;
constexpr Key kLastKey = ~Key{0};

struct Shared {
  Mass of_warps[32];
  unsigned bins[kBins];
};

// Grows as x falls, from above 0. The two zeros are equal.
GPTKERN_DEVICE unsigned descending(float x) {
  const unsigned bits = __float_as_uint(x + 0.0f);
  return bits >> 31 ? bits : bits ^ 0x7fffffff;
}

// Calls visit(logit, id) for this thread's share of a row, by rising id.
template <class Visit>
GPTKERN_DEVICE void each_logit(const float* logits, int count, Visit visit) {
#pragma unroll 2  // more would spill: 1,024 threads have 64 registers each
  for (int first = 8 * thread_index(); first < count; first += 8 * blockDim.x) {
    const Eight<float> run = load_eight(logits + first);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (first + i < count) visit(run[i], first + i);
    }
  }
}

// Finds the first id with the largest value. NaN counts as the largest, so that it is noticed.
class Largest {
 public:
  GPTKERN_DEVICE void meet(float value, int id) {
    const Key own = Key{value == value ? descending(value) : 0} << 32 | id;
    best_ = own < best_ ? own : best_;
  }

  GPTKERN_DEVICE Token of_block(Shared& shared) const {
    const auto lower = [](Key a, Key b) { return a < b ? a : b; };
    return static_cast<Token>(reduce_block(best_, kLastKey, lower, shared.of_warps));
  }

 private:
  Key best_ = kLastKey;
};

// The first lane at which the running sum of `own` reaches `target`, or -1. The lanes before it are
// taken off `target`.
GPTKERN_DEVICE int lane_reaching(Mass own, Mass& target) {
  Mass sum = own;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const Mass before = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane_index() >= distance) sum += before;
  }
  const int lane = __ffs(__ballot_sync(kAllLanes, sum >= target)) - 1;
  if (lane >= 0) target -= __shfl_sync(kAllLanes, sum - own, lane);
  return lane;
}

class Sampler {
 public:
  GPTKERN_DEVICE Sampler(const float* logits, int count, float top, float temperature,
                         Shared& shared)
      : logits_(logits),
        count_(count),
        top_(top),
        bits_per_logit_(fminf(kLog2E / temperature, FLT_MAX)),
        shared_(shared) {
    id_bits_ = 32 - __clz(count);
    // Keys span only the range that is used, so that the first digit already spreads them out.
    float depth = -top;
    each_logit(logits, count, [&](float x, int) { depth = fmaxf(depth, -x); });
    const float bottom = -reduce_block(depth, -INFINITY, Max(), shared.of_warps);
    key_bits_ = id_bits_ + 32 - __clz(descending(bottom) - descending(top));
  }

  GPTKERN_DEVICE void keep_count(Index top_k) {
    cut_at(top_k, [](float) { return 1u; });
  }

  GPTKERN_DEVICE void keep_mass(float top_p) {
    constexpr float kWhole = 0x1p31f;  // the bins have 32 bits
    float total = 0;
    each_logit(logits_, count_,
               [&](float x, int id) { total += key(x, id) <= cut_ ? odds(x) : 0; });
    const float unit = kWhole / reduce_block(total, 0.0f, Sum(), shared_.of_warps);
    cut_at(static_cast<Mass>(fmaxf(top_p * kWhole, 1)),
           [&](float x) { return __float2uint_rn(odds(x) * unit); });
  }

  GPTKERN_DEVICE Token draw(GumbelNoise noise, float min_p) const {
    Largest speed;
#pragma unroll 2
    for (int id = thread_index(); id < count_; id += blockDim.x) {
      const float x = logits_[id];
      if (key(x, id) <= cut_ && odds(x) >= min_p)
        speed.meet(odds(x) / -log1pf(-static_cast<float>(noise.uniform(id))), id);
    }
    return speed.of_block(shared_);
  }

 private:
  GPTKERN_DEVICE Key key(float x, int id) const {
    return Key{descending(x) - descending(top_)} << id_bits_ | id;
  }

  // Relative to the likeliest token.
  GPTKERN_DEVICE float odds(float x) const { return fast_exp2((x - top_) * bits_per_logit_); }

  // Keeps the tokens up to the one at which the sum of their weights, by rising key, reaches
  // `target`; all of them if it never does.
  template <class Weight>
  GPTKERN_DEVICE void cut_at(Mass target, Weight weight) {
    unsigned* const bins = shared_.bins;
    Key low = 0;  // the cut is one of the 2^bits keys from here
    for (int bits = key_bits_;;) {
      const int shift = max(bits - kDigitBits, 0);
      __syncthreads();
      for (int bin = thread_index(); bin < kBins; bin += blockDim.x) bins[bin] = 0;
      __syncthreads();
      each_logit(logits_, count_, [&](float x, int id) {
        const Key own = key(x, id), offset = own - low;
        if (offset >> bits == 0 && own <= cut_) atomicAdd(bins + (offset >> shift), weight(x));
      });
      __syncthreads();
      // Every warp searches for itself. Lanes start at different bins to use different banks.
      unsigned sum = 0;
      for (int i = 0; i < 32; ++i) sum += bins[32 * lane_index() + (lane_index() + i) % 32];
      const int group = lane_reaching(sum, target);
      if (group < 0) return;
      const int bin = 32 * group + lane_reaching(bins[32 * group + lane_index()], target);
      low += Key(bin) << shift;
      bits = shift;
      if (bits == 0 || bins[bin] == target) {
        cut_ = min(cut_, low + (Key{1} << bits) - 1);
        return;
      }
    }
  }

  const float* logits_;
  int count_;
  float top_, bits_per_logit_;
  int id_bits_, key_bits_;
  Key cut_ = kLastKey;
  Shared& shared_;
};

__global__ void __launch_bounds__(kMostThreads) pick_kernel(Picking p) {
  take_turn();
  Shared& shared = *shared_memory<Shared>();
  const Sampling& options = p.sampling;
  const float* logits = p.logits.row<float>(blockIdx.x);
  const int count = options.choices;
  // Thread 0 changes it at the end, after the barriers that follow every other thread's reads.
  DeviceSequence& sequence = p.sequences[blockIdx.x];

  Largest logit;
  each_logit(logits, count, [&](float x, int id) { logit.meet(x, id); });
  Token token = logit.of_block(shared);
  if (options.temperature > 0 && fabsf(logits[token]) < INFINITY) {
    Sampler sampler(logits, count, logits[token], options.temperature, shared);
    if (options.top_k > 0 && options.top_k < count) sampler.keep_count(options.top_k);
    if (options.top_p < 1) sampler.keep_mass(options.top_p);
    token = sampler.draw(GumbelNoise(sequence.seed, sequence.generated), options.min_p);
  }

  if (thread_index() != 0) return;
  // The steps that run ahead still need a real token to go on from.
  const bool is_nan = logits[token] != logits[token];
  p.picked[sequence.steps * p.logits.rows + blockIdx.x] = is_nan ? kNanPick : token;
  ++sequence.steps, ++sequence.start, ++sequence.generated;
  p.rows[sequence.first_row] = {token, sequence.start, static_cast<int>(blockIdx.x)};
}

constexpr int kAdjustThreads = 128;

struct Adjust {
  PaddedMatrix logits;
  const RowAdjustment* adjustments;
  Index count;
};

__global__ void __launch_bounds__(kAdjustThreads) adjust_kernel(Adjust p) {
  take_turn();
  const Index index = Index{blockIdx.x} * kAdjustThreads + thread_index();
  if (index >= p.count) return;
  const RowAdjustment own = p.adjustments[index];
  float& logit = p.logits.row<float>(own.row)[own.adjustment.id];
  logit = own.adjustment.apply(logit);
}

}  // namespace

void adjust(Stream& stream, const PaddedMatrix& logits, const RowAdjustment* adjustments,
            Index count) {
  launch(stream, adjust_kernel, {ceil_div(count, kAdjustThreads), kAdjustThreads},
         Adjust{logits, adjustments, count});
}

void pick(Stream& stream, const Picking& problem) {
  const int warps = std::clamp<Index>(ceil_div(problem.sampling.choices, 32 * 8), 1, 32);
  launch(stream, pick_kernel, {problem.logits.rows, 32 * warps, sizeof(Shared)}, problem);
}

}  // namespace gptkern::cuda
