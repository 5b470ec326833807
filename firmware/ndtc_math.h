/* Scalar arithmetic that gives the same bits on every target.
 *
 * Floats are IEEE binary32 with subnormals, rounded to nearest. Nothing is fused or reordered.
 */
#ifndef NDTC_MATH_H
#define NDTC_MATH_H

#include <float.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#if defined(INT_MAX) && defined(FLT_MANT_DIG) && ((INT_MAX < 2147483647) || (FLT_MANT_DIG != 24))
#error "a decoder needs an int of 32 bits and IEEE floats, which 8- and 16-bit cores lack"
#endif

/* Options that change results stop the build where the compiler shows them. The self-test finds the rest. */
#if defined(__FAST_MATH__)
#error "-ffast-math and -Ofast change a decoder's results; compile this file with -fno-fast-math"
#elif defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "-ffinite-math-only changes a decoder's results; compile this file without it"
#elif defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__)
#error "-funsafe-math-optimizations, -fassociative-math and -freciprocal-math change a decoder's results"
#elif defined(__NO_SIGNED_ZEROS__)
#error "-fno-signed-zeros changes a decoder's results; compile this file without it"
#endif
#if defined(FLT_EVAL_METHOD) && ((FLT_EVAL_METHOD == 1) || (FLT_EVAL_METHOD == 2))
#error "floats must be computed as floats; on 32-bit x86, compile with -msse2 -mfpmath=sse"
#endif
#if defined(__clang__) && (__clang_major__ >= 16)
/* clang has no macro for these options, but refuses this function under them. Nothing calls it. */
#pragma clang diagnostic push
#if __has_warning("-Wnan-infinity-disabled")
#pragma clang diagnostic error "-Wnan-infinity-disabled"
#endif
static inline __attribute__((unused)) bool ndtc_refuse_unsafe_math(float x)
{
#pragma clang fp eval_method(source) /* no -funsafe-math-optimizations, -fassociative-math or -freciprocal-math */
    return __builtin_isnan(x) || __builtin_isinf(x); /* no -fno-honor-nans or -fno-honor-infinities */
}
#pragma clang diagnostic pop
#endif

#if defined(__GNUC__) && !defined(__clang__)
/* The second option keeps plain loops from becoming calls into a C library. */
#pragma GCC optimize("fp-contract=off", "no-tree-loop-distribute-patterns")
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* Helium's float instructions flush subnormals to zero whatever the FPU's mode, so none may be used. */
#if defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE >= 2) && defined(__clang__)
#define NDTC_SCALAR_FLOATS __attribute__((target("no-mve.fp")))
#else
#define NDTC_SCALAR_FLOATS
#if defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE >= 2) && defined(__GNUC__)
#pragma GCC optimize("no-tree-loop-vectorize", "no-tree-slp-vectorize")
#endif
#endif

#if defined(__GNUC__)
#define NDTC_INLINE static inline __attribute__((always_inline, unused)) NDTC_SCALAR_FLOATS
#define NDTC_ENTRY __attribute__((noinline)) NDTC_SCALAR_FLOATS
#define NDTC_ALIGNED __attribute__((aligned(4)))
#define NDTC_RARELY(condition) __builtin_expect((condition), 0)
#else
#define NDTC_INLINE static inline
#define NDTC_ENTRY
#define NDTC_ALIGNED
#define NDTC_RARELY(condition) (condition)
#endif

#if defined(__cplusplus)
#define NDTC_RESTRICT __restrict
#else
#define NDTC_RESTRICT restrict
#endif

/* A microcontroller gains from unrolled loops. Elsewhere they would get in the way of vector code. */
#if defined(__thumb__) && !defined(__OPTIMIZE_SIZE__) && (__GNUC__ >= 8 || __clang_major__ >= 13)
#define NDTC_PRAGMA(text) _Pragma(#text)
#if defined(__thumb2__)
#define NDTC_UNROLL(times) NDTC_PRAGMA(GCC unroll times)
#else /* a Cortex-M0's loads reach too short a way for more */
#define NDTC_UNROLL(times) NDTC_PRAGMA(GCC unroll (((times) < 8) ? (times) : 8))
#endif
#else
#define NDTC_UNROLL(times)
#endif

/* Define NDTC_PLAIN_C to leave the kernels in assembly out. The results are the same. */
#if defined(__GNUC__) && defined(__thumb__) && defined(__ARM_ARCH_PROFILE) && defined(__ELF__) && \
    !defined(__ARM_BIG_ENDIAN) && !defined(NDTC_PLAIN_C)
#define NDTC_ARM_THUMB 1
#else
#define NDTC_ARM_THUMB 0
#endif
#if NDTC_ARM_THUMB && defined(__thumb2__) && defined(__ARM_FEATURE_DSP)
#define NDTC_ARM_DSP 1
#else
#define NDTC_ARM_DSP 0
#endif

/* A Cortex-M0 has no 64-bit product and no conditional instructions, and a branch costs least if not taken. */
#if defined(__thumb__) && !defined(__thumb2__) && NDTC_ARM_THUMB
#define NDTC_ARM_THUMB1 1
#else
#define NDTC_ARM_THUMB1 0
#endif

/* Hints that emit nothing: keep a value in a register, and do not trade a branch for predication. */
#if NDTC_ARM_THUMB
#define NDTC_HOLD(variable) __asm__("" : "+r"(variable))
#define NDTC_KEEP_BRANCH __asm__ __volatile__("")
#else
#define NDTC_HOLD(variable) ((void)0)
#define NDTC_KEEP_BRANCH ((void)0)
#endif

#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
#define NDTC_ARM_FPU 1
#else
#define NDTC_ARM_FPU 0
#endif
#define NDTC_ARM_DSP_FPU (NDTC_ARM_DSP && NDTC_ARM_FPU)

#if (-1 >> 1) != -1
#error "a right shift must keep the sign"
#endif

#define NDTC_SIGN_BIT 0x80000000u
#define NDTC_INFINITY_BITS 0x7F800000u
#define NDTC_NAN_BITS 0x7FC00000u

typedef union {
    float value;
    uint32_t bits;
} ndtc_float;

NDTC_INLINE uint32_t ndtc_bits(float value)
{
    ndtc_float number;
    number.value = value;
    return number.bits;
}

NDTC_INLINE float ndtc_from_bits(uint32_t bits)
{
    ndtc_float number;
    number.bits = bits;
    return number.value;
}

NDTC_INLINE float ndtc_maxf(float a, float b) { return (a > b) ? a : b; }
NDTC_INLINE float ndtc_minf(float a, float b) { return (a < b) ? a : b; }
NDTC_INLINE int32_t ndtc_max(int32_t a, int32_t b) { return (a > b) ? a : b; }
NDTC_INLINE int32_t ndtc_min(int32_t a, int32_t b) { return (a < b) ? a : b; }
NDTC_INLINE bool ndtc_gt(int32_t a, int32_t b) { return a > b; }
NDTC_INLINE bool ndtc_ge(int32_t a, int32_t b) { return a >= b; }
NDTC_INLINE bool ndtc_eq(int32_t a, int32_t b) { return a == b; }
NDTC_INLINE int32_t ndtc_abs(int32_t x) { return (x < 0) ? -x : x; }

NDTC_INLINE float ndtc_absf(float x)
{
#if defined(__GNUC__)
    return __builtin_fabsf(x);
#else
    return ndtc_from_bits(ndtc_bits(x) & ~NDTC_SIGN_BIT);
#endif
}

/* Times 2^bits, for a finer scale. */
NDTC_INLINE int32_t ndtc_shl(int32_t x, int32_t bits)
{
    const uint32_t bit = (uint32_t)1u << (uint32_t)bits;
    const int32_t power = (int32_t)bit;
    return x * power;
}

/* Over 2^bits and rounded down, for a coarser scale. */
NDTC_INLINE int32_t ndtc_shr(int32_t x, int32_t bits) { return x >> bits; }

NDTC_INLINE int32_t ndtc_clamp(int32_t x, int32_t low, int32_t high)
{
    return ndtc_min(ndtc_max(x, low), high);
}

/* The largest unsigned number of 1 to 31 bits. */
NDTC_INLINE int32_t ndtc_largest(int32_t bits) { return ndtc_shr(INT32_MAX, 31 - bits); }

NDTC_INLINE int32_t ndtc_saturate_signed(int32_t x, int32_t bits)
{
#if NDTC_ARM_THUMB1
    int32_t kept = x, beyond = ndtc_shr(x, bits - 1);
    NDTC_HOLD(beyond);
    if (NDTC_RARELY((uint32_t)(beyond + 1) > 1u)) {
        NDTC_KEEP_BRANCH;
        kept = ndtc_shr(x, 31) ^ ndtc_largest(bits - 1);
    }
    return kept;
#else
    return ndtc_clamp(x, -ndtc_largest(bits - 1) - 1, ndtc_largest(bits - 1));
#endif
}

/* What is negative becomes zero, so a ReLU before this needs no code. */
NDTC_INLINE int32_t ndtc_saturate_unsigned(int32_t x, int32_t bits)
{
#if NDTC_ARM_THUMB1
    int32_t kept = ndtc_max(x, 0), beyond = ndtc_shr(kept, bits);
    NDTC_HOLD(beyond);
    if (NDTC_RARELY(beyond != 0)) {
        NDTC_KEEP_BRANCH;
        kept = ndtc_largest(bits);
    }
    return kept;
#else
    return ndtc_clamp(x, 0, ndtc_largest(bits));
#endif
}

#if NDTC_ARM_THUMB1
/* A product is made from those of halves. This shift leaves the bit that rounds it in the carry. */
NDTC_INLINE int32_t ndtc_add_rounded(int32_t upper, int32_t middle)
{
    __asm__(".syntax unified\n asrs %1, #16\n adcs %0, %1" : "+l"(upper), "+l"(middle) : : "cc");
    return upper;
}
#endif

/* `base` plus the upper half of the 64-bit product, rounded. */
NDTC_INLINE int32_t ndtc_add_mul_high(int32_t base, int32_t a, int32_t b)
{
#if NDTC_ARM_DSP
    int32_t result;
    __asm__("smmlar %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(base));
    return result;
#elif NDTC_ARM_THUMB1
    const uint32_t lowest = (uint32_t)(a & 0xFFFF) * (uint32_t)(b & 0xFFFF);
    const int32_t first = ((a >> 16) * (b & 0xFFFF)) + (int32_t)(lowest >> 16u);
    const int32_t second = ((a & 0xFFFF) * (b >> 16)) + (first & 0xFFFF);
    return base + ndtc_add_rounded(((a >> 16) * (b >> 16)) + (first >> 16), second);
#else
    const int64_t half = (int64_t)INT32_MAX + 1;
    const int64_t upper = (((int64_t)a * b) + half) >> 32;
    return base + (int32_t)upper;
#endif
}

NDTC_INLINE int32_t ndtc_mul_high(int32_t a, int32_t b)
{
#if NDTC_ARM_DSP
    int32_t result;
    __asm__("smmulr %0, %1, %2" : "=r"(result) : "r"(a), "r"(b));
    return result;
#else
    return ndtc_add_mul_high(0, a, b);
#endif
}

/* The same two, where the size of `b` is below 2^30 - 2^17, so that the middle products add up with no carry. */
NDTC_INLINE int32_t ndtc_add_mul_high_small(int32_t base, int32_t a, int32_t b)
{
#if NDTC_ARM_THUMB1
    const int32_t b_lower = (int16_t)b, b_upper = (b - b_lower) >> 16;
    const int32_t middle = ((a >> 16) * b_lower) + ((a & 0xFFFF) * b_upper) + (((a & 0xFFFF) * b_lower) >> 16);
    return base + ndtc_add_rounded((a >> 16) * b_upper, middle);
#else
    return ndtc_add_mul_high(base, a, b);
#endif
}

NDTC_INLINE int32_t ndtc_mul_high_small(int32_t a, int32_t b)
{
#if NDTC_ARM_THUMB1
    return ndtc_add_mul_high_small(0, a, b);
#else
    return ndtc_mul_high(a, b);
#endif
}

#endif
