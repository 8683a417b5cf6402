// Stands in for <immintrin.h>, so that the AVX-512 and AVX-VNNI kernels run on plain AVX2.
//
// The compiler splits the operators of wide vectors by itself. Each intrinsic becomes a model of
// the operation in Intel's manual, and one that has no model fails to compile.
#pragma once

#include_next <immintrin.h>

namespace model {
namespace {

template <class Lane, int Bytes = 16>
using Vector [[gnu::vector_size(Bytes)]] = Lane;

using Floats = Vector<float>;
using Ints = Vector<int>;
using Words = Vector<unsigned>;

// A wide instruction that keeps to its lanes is the same operation on each 128 bits.
template <auto Operation, class Wide, class... Others>
[[gnu::always_inline]] inline Wide in_pieces(Wide first, Others... others) {
  struct Pieces {
    Words at[sizeof(Wide) / sizeof(Words)];
  } result;
#pragma GCC unroll 4
  for (unsigned i = 0; i < sizeof(Wide) / sizeof(Words); ++i) {
    result.at[i] = Operation(__builtin_bit_cast(Pieces, first).at[i],
                             __builtin_bit_cast(Pieces, others).at[i]...);
  }
  return __builtin_bit_cast(Wide, result);
}

inline Words fmadd(Words a, Words b, Words c) {
  return Words(_mm_fmadd_ps(Floats(a), Floats(b), Floats(c)));
}

inline Words max(Words a, Words b) { return Words(_mm_max_ps(Floats(a), Floats(b))); }

inline Words madd(Words a, Words b) { return Words(_mm_madd_epi16(__m128i(a), __m128i(b))); }

// VPDPBUSD: the bytes of a are unsigned and those of b signed. The sum wraps.
inline Words dpbusd(Words sums, Words a, Words b) {
  for (int byte = 0; byte < 4; ++byte) {
    sums += Words(Ints(a >> 8 * byte & 0xff) * (Ints(b << (24 - 8 * byte)) >> 24));
  }
  return sums;
}

// VPDPWSSD: the sum wraps.
inline Words dpwssd(Words sums, Words a, Words b) { return sums + madd(a, b); }

inline Words flush_subnormals(Words v) { return (v & 0x7f800000) == 0 ? v & 0x80000000 : v; }

// VDPBF16PS: two fused multiply-adds, the upper pair first. Subnormals are 0, going in and out.
inline Words dpbf16(Words sums, Words a, Words b) {
  const auto add = [](Words total, Words x, Words y) {
    return flush_subnormals(fmadd(flush_subnormals(x), flush_subnormals(y), total));
  };
  return add(add(flush_subnormals(sums), a & 0xffff0000, b & 0xffff0000), a << 16, b << 16);
}

// Lane i is kept where bit i of the mask is set.
template <__mmask16 Mask, class Wide>
inline Wide zero_unless(Wide v) {
  auto lanes = Vector<unsigned, 64>(v);
  if constexpr (Mask != 0xffff) {
    for (int i = 0; i < 16; ++i) lanes[i] = Mask >> i & 1 ? lanes[i] : 0;
  }
  return Wide(lanes);
}

// Masked moves touch only the lanes whose bits are set.
template <class Wide>
inline Wide load_masked(Wide v, __mmask16 mask, const float* p) {
  for (int i = 0; i < 16; ++i) {
    if (mask >> i & 1) v[i] = p[i];
  }
  return v;
}

template <class Wide>
inline void store_masked(float* p, __mmask16 mask, Wide v) {
  for (int i = 0; i < 16; ++i) {
    if (mask >> i & 1) p[i] = v[i];
  }
}

}  // namespace
}  // namespace model

#define _mm256_dpbusd_avx_epi32(sums, a, b) model::in_pieces<model::dpbusd>(sums, a, b)
#define _mm256_dpwssd_avx_epi32(sums, a, b) model::in_pieces<model::dpwssd>(sums, a, b)
#define _mm512_dpbf16_ps(sums, a, b) model::in_pieces<model::dpbf16>(sums, a, b)
#define _mm512_dpbusd_epi32(sums, a, b) model::in_pieces<model::dpbusd>(sums, a, b)
#define _mm512_dpwssd_epi32(sums, a, b) model::in_pieces<model::dpwssd>(sums, a, b)
#define _mm512_fmadd_ps(a, b, c) model::in_pieces<model::fmadd>(a, b, c)
#define _mm512_madd_epi16(a, b) model::in_pieces<model::madd>(a, b)
#define _mm512_mask_loadu_ps(v, mask, p) model::load_masked(v, mask, p)
#define _mm512_mask_storeu_ps(p, mask, v) model::store_masked(p, mask, v)
#define _mm512_maskz_max_ps(mask, a, b) model::zero_unless<mask>(model::in_pieces<model::max>(a, b))

// The kernels' empty asm statements only steer the optimiser, and name registers that are not here.
#define asm(...)
