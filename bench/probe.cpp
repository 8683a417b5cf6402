// Measures this machine's limits and prints them as JSON: bytes read a second, and operations a
// second for each number type that the processor multiplies natively. Usage: probe THREADS
#include <sys/mman.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <thread>
#include <vector>

namespace {

// Enough independent accumulators to hide an instruction's latency, and few enough to stay in
// registers beside two operands.
#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kAccumulators = 20;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32, kAccumulators = 12;
#elif defined(__x86_64__)
constexpr int kVectorBytes = 16, kAccumulators = 12;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kAccumulators = 24;
#else
#error "the probe knows x86-64 and 64-bit Arm"
#endif

using Vector = float __attribute__((vector_size(kVectorBytes)));
constexpr int kLanes = kVectorBytes / sizeof(float);

// A step is one multiply-add, in assembly so that the compiler can neither drop nor merge any.
#if defined(__x86_64__)
#define REGISTER "v"
#else
#define REGISTER "w"
#endif
#define STEP(instruction)                                                     \
  [](Vector& sum, Vector a, Vector b) {                                       \
    asm volatile(instruction : "+" REGISTER(sum) : REGISTER(a), REGISTER(b)); \
  }

// The shortest time in which all threads together finish work(thread).
template <class Work>
double fastest(int threads, int repeats, Work work) {
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::time_point> marks;
  marks.reserve(repeats + 1);
  std::barrier line(threads, [&]() noexcept { marks.push_back(Clock::now()); });
  std::vector<std::thread> team;
  for (int thread = 0; thread < threads; ++thread) {
    team.emplace_back([&, thread] {
      line.arrive_and_wait();
      for (int repeat = 0; repeat < repeats; ++repeat) {
        work(thread);
        line.arrive_and_wait();
      }
    });
  }
  for (std::thread& member : team) member.join();
  double seconds = std::numeric_limits<double>::infinity();
  for (int i = 0; i < repeats; ++i) {
    seconds = std::min(seconds, std::chrono::duration<double>(marks[i + 1] - marks[i]).count());
  }
  return seconds;
}

template <class Step>
void print_peak(const char* dtype, int threads, int products_per_lane, Step step) {
  constexpr long kTurns = 2'000'000;
  const double seconds = fastest(threads, 5, [step](int) {
    Vector sums[kAccumulators] = {};
    for (long turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll 32
      for (int i = 0; i < kAccumulators; ++i) step(sums[i], Vector{}, Vector{});
    }
  });
  const double products = double(kTurns) * kAccumulators * kLanes * products_per_lane * threads;
  std::printf(", \"%s\": %.0f", dtype, 2 * products / seconds);
}

void print_peaks(int threads) {
#if defined(__aarch64__)
  print_peak("float32", threads, 1, STEP("fmla %0.4s, %1.4s, %2.4s"));
#elif defined(__FMA__)
  print_peak("float32", threads, 1, STEP("vfmadd231ps %1, %2, %0"));
#else
  print_peak("float32", threads, 1, [](Vector& sum, Vector a, Vector b) {
    asm volatile("" : "+x"(a), "+x"(b));
    sum += a * b;
    asm volatile("" : "+x"(sum));
  });
#endif

#if defined(__AVX512VNNI__)
  print_peak("int16", threads, 2, STEP("vpdpwssd %1, %2, %0"));
#elif defined(__AVXVNNI__)
  print_peak("int16", threads, 2, STEP("%{vex%} vpdpwssd %1, %2, %0"));
#elif defined(__AVX512BW__) || (defined(__AVX2__) && !defined(__AVX512F__))
  print_peak("int16", threads, 2, [](Vector& sum, Vector a, Vector b) {
    Vector pairs;
    asm volatile("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(pairs)
                 : "v"(a), "v"(b));
  });
#endif

#if defined(__AVX512BF16__)
  print_peak("bfloat16", threads, 2, STEP("vdpbf16ps %1, %2, %0"));
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
  print_peak("bfloat16", threads, 2, STEP("bfdot %0.4s, %1.8h, %2.8h"));
#endif

#if defined(__AVX512VNNI__)
  print_peak("int8", threads, 4, STEP("vpdpbusd %1, %2, %0"));
#elif defined(__AVXVNNI__)
  print_peak("int8", threads, 4, STEP("%{vex%} vpdpbusd %1, %2, %0"));
#elif defined(__ARM_FEATURE_DOTPROD)
  print_peak("int8", threads, 4, STEP("sdot %0.4s, %1.16b, %2.16b"));
#endif
}

// Each thread reads its part of the buffer as kStreams interleaved runs: one run alone does not
// keep every core's memory pipeline full.
template <int kStreams>
double read_rate(int threads, const Vector* buffer, size_t vectors) {
  constexpr size_t kLine = 64 / kVectorBytes, kAhead = 16 * kLine;
  // An odd number of lines to a run, so that the runs fall in different cache sets.
  const size_t run = (((vectors - kAhead) / threads / kStreams / kLine - 1) | 1) * kLine;
  const double seconds = fastest(threads, 5, [=](int thread) {
    const Vector* part = buffer + thread * kStreams * run;
    for (size_t at = 0; at < run; at += kLine) {
#pragma GCC unroll 8
      for (int stream = 0; stream < kStreams; ++stream) {
        const Vector* line = part + stream * run + at;
        __builtin_prefetch(line + kAhead);
#pragma GCC unroll 4
        for (size_t i = 0; i < kLine; ++i) asm volatile("" : : REGISTER(line[i]));
      }
    }
  });
  return double(run) * kStreams * threads * kVectorBytes / seconds;
}

double bandwidth(int threads) {
  // About the size of GPT-2's float32 weights, so that caches help the probe as much as the model.
  constexpr size_t kBytes = size_t{512} << 20, kHugePage = size_t{2} << 20;
  void* memory = std::aligned_alloc(kHugePage, kBytes);
  if (!memory) {
    std::perror("probe");
    std::exit(1);
  }
#if defined(MADV_HUGEPAGE)
  madvise(memory, kBytes, MADV_HUGEPAGE);
#endif
  std::memset(memory, 1, kBytes);
  const Vector* buffer = static_cast<const Vector*>(memory);
  const size_t vectors = kBytes / kVectorBytes;
  const double rate =
      std::max({read_rate<1>(threads, buffer, vectors), read_rate<2>(threads, buffer, vectors),
                read_rate<4>(threads, buffer, vectors), read_rate<8>(threads, buffer, vectors)});
  std::free(memory);
  return rate;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc == 2 ? std::atoi(argv[1]) : 0;
  if (threads < 1) {
    std::fputs("usage: probe THREADS\n", stderr);
    return 2;
  }
  std::printf("{\"bandwidth\": %.0f", bandwidth(threads));
  print_peaks(threads);
  std::puts("}");
}
