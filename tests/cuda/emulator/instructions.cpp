// Shuffles, asynchronous copies and conversions.
#include <algorithm>
#include <cfloat>

#include "block.h"
#include "cuda/kernels/hardware.h"

namespace emulator {
namespace {

struct Exchange {
  std::uint64_t given;
  unsigned source;
  std::uint64_t taken;
};

Exchange& exchange_of(void* lane) { return *static_cast<Exchange*>(lane); }

std::uint64_t exchange(unsigned mask, void (*instruction)(const Lanes&), Exchange own) {
  if (mask != 0xffffffff) fault("only whole warps are modelled");
  join_warp(instruction, &own);
  return own.taken;
}

void shuffle_lanes(const Lanes& lanes) {
  for (void* lane : lanes) {
    exchange_of(lane).taken = exchange_of(lanes[exchange_of(lane).source]).given;
  }
}

void count_votes(const Lanes& lanes) {
  std::uint64_t votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= exchange_of(lanes[lane]).given << lane;
  for (void* lane : lanes) exchange_of(lane).taken = votes;
}

// To the nearest, ties to even.
std::uint32_t to_bfloat16(float value) {
  if (std::isnan(value)) return 0x7fff;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t kept = bits >> 16, rest = bits & 0xffff;
  return kept + (rest > 0x8000 || (rest == 0x8000 && kept % 2 == 1));
}

}  // namespace

std::uint64_t shuffle(unsigned mask, std::uint64_t value, unsigned source) {
  return exchange(mask, shuffle_lanes, {value, source, 0});
}

void* shared_memory() { return this_block().shared.data(); }

// A copy may land at any time before its wait. So its target loses the old value at once, and gets
// the new one as late as it can.
void start_copy(uint4* shared, uint4 chunk) {
  uint4* to = shared_chunk(gptkern::cuda::shared_address(shared));
  std::memset(to, static_cast<int>(this_block().poison), sizeof(uint4));
  ThreadState& thread = this_thread();
  thread.copies.push_back({to, chunk, thread.copy_groups});
}

void land_copies(int groups_left) {
  ThreadState& thread = this_thread();
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.group >= thread.copy_groups - groups_left) return false;
    *copy.to = copy.chunk;
    thread.unpublished = true;
    return true;
  });
}

}  // namespace emulator

void __syncwarp() {
  emulator::join_warp([](const emulator::Lanes&) {}, nullptr);
}

unsigned __ballot_sync(unsigned mask, bool vote) {
  return emulator::exchange(mask, emulator::count_votes, {vote, 0, 0});
}

namespace gptkern::cuda {

std::uint32_t shared_address(const void* pointer) {
  const auto shared = emulator::this_block().shared;
  const std::size_t offset = static_cast<const std::byte*>(pointer) - shared.data();
  if (offset >= shared.size()) emulator::fault("an address is outside shared memory");
  return emulator::kSharedStart + offset;
}

void commit_copies() { ++emulator::this_thread().copy_groups; }

float fast_exp2(float x) {
  const float result = std::exp2(x);
  return result < FLT_MIN ? 0 : result;
}

std::uint32_t round_pair(float low, float high) {
  return emulator::to_bfloat16(high) << 16 | emulator::to_bfloat16(low);
}

}  // namespace gptkern::cuda
