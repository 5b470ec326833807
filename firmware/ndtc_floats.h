/* Between floats and integers, and roots: the same bits with an FPU or without. */
#ifndef NDTC_FLOATS_H
#define NDTC_FLOATS_H

#include "ndtc_math.h"

#ifndef NDTC_SOFT_FLOAT
#if (defined(__arm__) && !defined(__ARM_FP)) || (defined(__riscv) && !defined(__riscv_flen))
#define NDTC_SOFT_FLOAT 1
#else
#define NDTC_SOFT_FLOAT 0
#endif
#endif

#define NDTC_LEADING_ONE 0x00800000u

/* Of a normal number. */
NDTC_INLINE uint32_t ndtc_significand(uint32_t bits) { return ((bits << 8u) | NDTC_SIGN_BIT) >> 8u; }

#if NDTC_SOFT_FLOAT
NDTC_INLINE int32_t ndtc_exponent(uint32_t bits) { return (int32_t)((bits << 1u) >> 24u) - 127; }

/* Over 2^bits, to nearest, ties to even. */
NDTC_INLINE uint32_t ndtc_shr_even(uint32_t x, int32_t bits)
{
    return (x + ((x >> bits) & 1u) + ((1u << (bits - 1)) - 1u)) >> bits;
}

/* As `ndtc_to_int`, of a significand times 2^exponent. It is NaN if `bits` are, and has their sign. */
NDTC_INLINE int32_t ndtc_whole(uint32_t bits, uint32_t significand, int32_t exponent, int32_t low, int32_t high)
{
    int32_t whole = 0;
    if ((uint32_t)(22 - exponent) < 24u) {
        whole = (int32_t)ndtc_shr_even(significand, 23 - exponent);
    } else if ((exponent > 0) && ((bits << 1u) <= (NDTC_INFINITY_BITS << 1u))) {
        whole = (int32_t)NDTC_LEADING_ONE;
    }
    return ndtc_clamp((bits >= NDTC_SIGN_BIT) ? -whole : whole, low, high);
}
#endif

/* To nearest, ties to even, within limits of at most 2^22. NaN becomes zero. */
NDTC_INLINE int32_t ndtc_to_int(float x, int32_t low, int32_t high)
{
#if NDTC_ARM_FPU
    ndtc_float whole; /* through `ndtc_bits`, GCC would spill a whole unrolled loop's results */
    __asm__("vcvtr.s32.f32 %0, %1" : "=t"(whole.value) : "t"(x));
    return ndtc_clamp((int32_t)whole.bits, low, high);
#elif NDTC_SOFT_FLOAT
    return ndtc_whole(ndtc_bits(x), ndtc_significand(ndtc_bits(x)), ndtc_exponent(ndtc_bits(x)), low, high);
#else
    /* Adding 1.5 * 2^23 rounds the fraction away and leaves the integer in the low bits. */
    const float pusher = 12582912.0f;
    const uint32_t sum = ndtc_bits(x + pusher);
    const uint32_t size = sum & ~NDTC_SIGN_BIT;
    const int32_t whole = (sum >= NDTC_SIGN_BIT) ? low : ((int32_t)size - (int32_t)ndtc_bits(pusher));
    return (size > NDTC_INFINITY_BITS) ? 0 : ndtc_clamp(whole, low, high);
#endif
}

NDTC_INLINE int32_t ndtc_to_signed(float x, int32_t bits)
{
    return ndtc_to_int(x, -ndtc_largest(bits - 1) - 1, ndtc_largest(bits - 1));
}

NDTC_INLINE int32_t ndtc_to_unsigned(float x, int32_t bits) { return ndtc_to_int(x, 0, ndtc_largest(bits)); }

/* The same three, of `x * gain`. The gain is 2^-60 to 2^60, so what is subnormal or infinite stays extreme. */
NDTC_INLINE int32_t ndtc_scale_to_int(float x, float gain, int32_t low, int32_t high)
{
#if NDTC_SOFT_FLOAT
    const uint32_t a = ndtc_significand(ndtc_bits(x)), b = ndtc_significand(ndtc_bits(gain));
    int32_t exponent = ndtc_exponent(ndtc_bits(x)) + ndtc_exponent(ndtc_bits(gain));
    /* The upper 32 of 48 bits, a byte at a time. The last remembers whether any below it is set. */
    uint32_t product = ((((a * (b & 255u)) >> 8u) + (a * ((b >> 8u) & 255u))) >> 8u) + (a * (b >> 16u));
    product |= (uint32_t)(((a * b) << 16u) != 0u);
    if (product >= NDTC_SIGN_BIT) {
        product = ndtc_shr_even(product, 8);
        exponent++;
    } else {
        product = ndtc_shr_even(product, 7);
    }
    return ndtc_whole(ndtc_bits(x), product, exponent, low, high);
#else
    return ndtc_to_int(x * gain, low, high);
#endif
}

NDTC_INLINE int32_t ndtc_scale_to_signed(float x, float gain, int32_t bits)
{
    return ndtc_scale_to_int(x, gain, -ndtc_largest(bits - 1) - 1, ndtc_largest(bits - 1));
}

NDTC_INLINE int32_t ndtc_scale_to_unsigned(float x, float gain, int32_t bits)
{
    return ndtc_scale_to_int(x, gain, 0, ndtc_largest(bits));
}

/* A whole number times a power of two, from 2^-60 to 2^60. */
NDTC_INLINE float ndtc_times_power(float whole, float power)
{
#if NDTC_SOFT_FLOAT
    const uint32_t bits = ndtc_bits(whole);
    return ndtc_from_bits((bits == 0u) ? 0u : (bits + (ndtc_bits(power) - ndtc_bits(1.0f))));
#else
    return whole * power;
#endif
}

/* The root of a positive finite number. */
NDTC_INLINE float ndtc_long_root(float x)
{
    uint32_t bits = ndtc_bits(x);
    uint32_t excess = 0u;
    if (bits < NDTC_LEADING_ONE) {
        bits = ndtc_bits(x * 16777216.0f); /* by 2^24, whose root is 2^12 */
        excess = 12u;
    }
    const uint32_t exponent = bits >> 23u;
    const uint32_t square = ndtc_significand(bits) << (8u - (exponent & 1u)); /* 1 to 4, at scale 2^-30 */
    const uint32_t top = square >> 16u;
    /* Newton's steps to 1 / root, at scale 2^-15, and one more from the root's first 16 bits to 25. */
    uint32_t inverse = 35000u - ((top * 5u) >> 4u);
    NDTC_UNROLL(3)
    for (int32_t step = 0; step < 3; step++) {
        inverse = (inverse * (49152u - ((top * ((inverse * inverse) >> 15u)) >> 15u))) >> 15u;
    }
    const uint32_t rough = (top * inverse) >> 14u;
    const uint32_t shortfall = square - (rough * rough);
    const int32_t correction = ndtc_shr(ndtc_shr((int32_t)shortfall, 5) * (int32_t)inverse, 17);
    uint32_t root = (rough << 9u) + (uint32_t)correction;
    /* That is within one. The rest is small, so its lowest 32 bits tell. */
    const uint32_t rest = (square << 18u) - (root * root);
    if (rest >= NDTC_SIGN_BIT) {
        root--;
    } else {
        root += (rest > (2u * root)) ? 1u : 0u;
    }
    /* A root is never exactly halfway, so its one extra bit decides the rounding. */
    return ndtc_from_bits(((((exponent + 125u) >> 1u) - excess) << 23u) + ((root + 1u) >> 1u));
}

/* Correctly rounded, and without libm. */
NDTC_INLINE float ndtc_sqrt(float x)
{
    float root = x;
#if NDTC_ARM_FPU
    __asm__("vsqrt.f32 %0, %0" : "+t"(root));
#elif defined(__GNUC__) && defined(__SSE__)
    __asm__("sqrtss %0, %0" : "+x"(root));
#elif defined(__GNUC__) && defined(__aarch64__)
    __asm__("fsqrt %s0, %s0" : "+w"(root));
#else
    const uint32_t bits = ndtc_bits(x);
    if (((bits & ~NDTC_SIGN_BIT) != 0u) && (bits != NDTC_INFINITY_BITS)) {
        root = (bits > NDTC_INFINITY_BITS) ? ndtc_from_bits(NDTC_NAN_BITS) : ndtc_long_root(x);
    }
#endif
    return root;
}

#endif
