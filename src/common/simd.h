/* Vector primitives. setup.py selects the level (RECFAST_AVX2, ...) and the precision (RECFAST_FLOAT64).
 *
 * `vec` holds LANES values of type `real`. Loads and stores need no alignment. v_fma and s_fma compute
 * a * b + c and round alike. v_at_least(a, b) sets bit i where lane i has a >= b, and v_select(a, b, x, y)
 * has x there and y elsewhere. v_fold(a, b) adds adjacent lanes: a's sums, then b's.
 * TILE_VECTORS is the maximum width, in vectors, of a six-row register tile.
 *
 * With AVX2 and AVX-512, `ivec` holds 32-bit integers. i_dot_bytes adds to each the dot product of its four unsigned
 * bytes, of at most 2 BYTE_PEAK + 1, with four signed ones. An integer register tile has BYTE_TILE_ROWS rows.
 */
#ifndef RECFAST_SIMD_H
#define RECFAST_SIMD_H

#include <float.h>
#include <math.h>
#include <stdint.h>

/* Force inlining of `cdef inline`: kernels pass constants so that loops unroll into registers. */
#undef CYTHON_INLINE
#ifdef _MSC_VER
#define CYTHON_INLINE __forceinline
#else
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

#ifdef RECFAST_FLOAT64
typedef double real;
#define BY_PRECISION(for_float32, for_float64) for_float64
#else
typedef float real;
#define BY_PRECISION(for_float32, for_float64) for_float32
#endif

#define REAL_EPSILON BY_PRECISION(FLT_EPSILON, DBL_EPSILON)
#define REAL_MIN BY_PRECISION(FLT_MIN, DBL_MIN)
#define LANES ((int)(sizeof(vec) / sizeof(real)))
#define LINE_VECTORS ((int)(64 / sizeof(vec))) /* per cache line */
#define next_above(a) BY_PRECISION(nextafterf, nextafter)(a, INFINITY)

#if defined(__aarch64__) || defined(_M_ARM64)
#define IS_ARM64 1
#else
#define IS_ARM64 0
#endif

#if defined(RECFAST_NEON) && !IS_ARM64
#error "the neon level requires an arm64 target"
#endif

#if defined(__x86_64__) || defined(_M_X64)
#include <immintrin.h>

#define SSE(name) BY_PRECISION(_mm_##name##_ps, _mm_##name##_pd)
#define AVX(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)
typedef BY_PRECISION(__m128, __m128d) vec128;

static inline real sum128(vec128 a) {
#ifdef RECFAST_FLOAT64
    return _mm_cvtsd_f64(_mm_add_pd(a, _mm_unpackhi_pd(a, a)));
#else
    a = _mm_add_ps(a, _mm_movehl_ps(a, a));
    return _mm_cvtss_f32(_mm_add_ps(a, _mm_shuffle_ps(a, a, 1)));
#endif
}

#if defined(RECFAST_AVX512)
typedef BY_PRECISION(__m512, __m512d) vec;
#define TILE_VECTORS 4
#define OP(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
#define v_fma OP(fmadd)
#define v_sum OP(reduce_add)
#define v_at_least(a, b) ((uint64_t)BY_PRECISION(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, _CMP_GE_OQ))
#define v_select(a, b, x, y) OP(mask_blend)(v_at_least(a, b), y, x)
#define EVEN_LANES BY_PRECISION(_mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), \
                                _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14))
#define ODD_LANES _mm512_or_si512(EVEN_LANES, BY_PRECISION(_mm512_set1_epi32, _mm512_set1_epi64)(1))
#define v_fold(a, b) v_add(OP(permutex2var)(a, EVEN_LANES, b), OP(permutex2var)(a, ODD_LANES, b))
#define BYTE_PEAK 127
#define BYTE_TILE_ROWS 6
#define INTEGERS(name) _mm512_##name
#define dot_bytes _mm512_dpbusd_epi32
typedef __m512i raw_ivec;
#elif defined(RECFAST_AVX2)
typedef BY_PRECISION(__m256, __m256d) vec;
#define TILE_VECTORS 2
#define OP AVX
#define v_fma AVX(fmadd)
#define v_at_least(a, b) ((uint64_t)AVX(movemask)(AVX(cmp)(a, b, _CMP_GE_OQ)))
#define v_select(a, b, x, y) AVX(blendv)(y, x, AVX(cmp)(a, b, _CMP_GE_OQ))
static inline real v_sum(vec a) { return sum128(SSE(add)(AVX(extractf128)(a, 0), AVX(extractf128)(a, 1))); }
#define SWAP_MIDDLE(a) _mm256_permute4x64_pd(a, 0xD8)
#define v_fold(a, b) \
    BY_PRECISION(_mm256_castpd_ps(SWAP_MIDDLE(_mm256_castps_pd(_mm256_hadd_ps(a, b)))), SWAP_MIDDLE(_mm256_hadd_pd(a, b)))
#define BYTE_PEAK 63 /* pairs of products must fit 16 bits */
#define BYTE_TILE_ROWS 4
#define INTEGERS(name) _mm256_##name
#define dot_bytes(sums, a, b) \
    _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1)))
typedef __m256i raw_ivec;
#else /* SSE2, which every x86-64 processor has */
typedef vec128 vec;
#define TILE_VECTORS 2
#define OP SSE
#define v_fma(a, b, c) v_add(v_mul(a, b), c)
#define v_sum sum128
#define v_fold(a, b) v_add(SSE(shuffle)(a, b, BY_PRECISION(0x88, 0)), SSE(shuffle)(a, b, BY_PRECISION(0xDD, 3)))
#define v_at_least(a, b) ((uint64_t)SSE(movemask)(SSE(cmpge)(a, b)))
#define v_select(a, b, x, y) SSE(or)(SSE(and)(SSE(cmpge)(a, b), x), SSE(andnot)(SSE(cmpge)(a, b), y))
#endif

#ifdef BYTE_PEAK
#ifdef _MSC_VER
typedef raw_ivec ivec;
#define AS(type, a) (a)
#else /* GCC keeps sums in registers only if their type has 32-bit lanes */
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));
#define AS(type, a) ((type)(a))
#endif
#define i_load(address) (*(const ivec *)(address)) /* aligned */
#define i_splat(a) AS(ivec, INTEGERS(set1_epi32)(a))
#define i_dot_bytes(sums, a, b) AS(ivec, dot_bytes(AS(raw_ivec, sums), AS(raw_ivec, a), AS(raw_ivec, b)))
#define i_to_real(a) INTEGERS(cvtepi32_ps)(AS(raw_ivec, a))
#endif

#define v_load OP(loadu)
#define v_store OP(storeu)
#define v_splat OP(set1)
#define v_add OP(add)
#define v_mul OP(mul)
#define v_div OP(div)
#define v_max OP(max)
#define v_min OP(min)
#define v_sqrt OP(sqrt)
#define prefetch(address) _mm_prefetch((const char *)(address), _MM_HINT_T0)

#ifdef _MSC_VER
#include <intrin.h>
#define cpuid(leaf, registers) __cpuidex((int *)(registers), leaf, 0)
#define saved_register_sets() _xgetbv(0)
#else
static inline void cpuid(uint32_t leaf, uint32_t *r) {
    __asm__ volatile("cpuid" : "=a"(r[0]), "=b"(r[1]), "=c"(r[2]), "=d"(r[3]) : "a"(leaf), "c"(0));
}
static inline uint32_t saved_register_sets(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#endif

#else /* not x86-64 */

#if defined(RECFAST_AVX2) || defined(RECFAST_AVX512)
#error "the avx2 and avx512 levels require an x86-64 target"
#endif

#if defined(RECFAST_NEON)
#include <arm_neon.h>
typedef BY_PRECISION(float32x4_t, float64x2_t) vec;
#define TILE_VECTORS 4
#define OP(name) BY_PRECISION(name##_f32, name##_f64)
#define v_load OP(vld1q)
#define v_store OP(vst1q)
#define v_splat OP(vdupq_n)
#define v_add OP(vaddq)
#define v_mul OP(vmulq)
#define v_div OP(vdivq)
#define v_max OP(vmaxq)
#define v_min OP(vminq)
#define v_sqrt OP(vsqrtq)
#define v_sum OP(vaddvq)
#define v_fold OP(vpaddq)
#define v_fma(a, b, c) OP(vfmaq)(c, a, b)
#define v_select(a, b, x, y) OP(vbslq)(OP(vcgeq)(a, b), x, y)
static inline uint64_t v_at_least(vec a, vec b) {
#ifdef RECFAST_FLOAT64
    const uint64_t bits[] = {1, 2};
    return vaddvq_u64(vandq_u64(vcgeq_f64(a, b), vld1q_u64(bits)));
#else
    const uint32_t bits[] = {1, 2, 4, 8};
    return vaddvq_u32(vandq_u32(vcgeq_f32(a, b), vld1q_u32(bits)));
#endif
}
#else /* plain C, one lane */
typedef real vec;
#define TILE_VECTORS 4
#define v_load(address) (*(address))
#define v_store(address, a) (*(address) = (a))
#define v_splat(a) ((real)(a))
#define v_add(a, b) ((a) + (b))
#define v_mul(a, b) ((a) * (b))
#define v_div(a, b) ((a) / (b))
#define v_max(a, b) ((a) > (b) ? (a) : (b))
#define v_min(a, b) ((a) < (b) ? (a) : (b))
#define v_sqrt BY_PRECISION(sqrtf, sqrt)
#define v_sum(a) (a)
#define v_fold v_add
#define v_fma s_fma
#define v_at_least(a, b) ((uint64_t)((a) >= (b)))
#define v_select(a, b, x, y) ((a) >= (b) ? (x) : (y))
#endif

#ifdef _MSC_VER
#include <intrin.h>
#define prefetch(address) ((void)(address))
#else
#define prefetch(address) __builtin_prefetch(address)
#endif
#define cpuid(leaf, registers) ((registers)[0] = 0)
#define saved_register_sets() 0

#endif

#if defined(RECFAST_AVX512) || defined(RECFAST_AVX2) || defined(RECFAST_NEON)
#define s_fma BY_PRECISION(fmaf, fma)
#else
#define s_fma(a, b, c) ((a) * (b) + (c))
#endif

#ifdef _MSC_VER
static inline int lowest_bit(uint64_t bits) {
    unsigned long index;
    _BitScanForward64(&index, bits);
    return (int)index;
}
#else
#define lowest_bit __builtin_ctzll
#endif

#endif
