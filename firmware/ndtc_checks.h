/* What the self-test cannot learn from outputs alone. It is compiled with the step, under the same flags. */
#ifndef NDTC_CHECKS_H
#define NDTC_CHECKS_H

#include <stddef.h>

#include "ndtc_math.h"

/* zlib's CRC-32 of an array with elements of `width` bytes, taken as little-endian. `crc` is that of what came
 * before. Reads are volatile, so that they are of the memory and not of what the compiler knows it should hold. */
static inline uint32_t ndtc_crc(uint32_t crc, const volatile void *array, size_t bytes, size_t width)
{
    const volatile uint8_t *const memory = (const volatile uint8_t *)array;
    const uint16_t one = 1u;
    const size_t swap = (*(const uint8_t *)&one == 1u) ? 0u : (width - 1u);
    uint32_t rest = ~crc;
    for (size_t i = 0u; i < bytes; i++) {
        rest ^= memory[i ^ swap];
        for (int32_t bit = 0; bit < 8; bit++) {
            rest = (rest >> 1u) ^ (0xEDB88320u * (rest & 1u));
        }
    }
    return ~rest;
}

/* It is volatile, so that no compiler makes it a call to memcpy. */
static inline void ndtc_copy_bytes(volatile uint8_t *to, const uint8_t *from, size_t bytes)
{
    for (size_t i = 0u; i < bytes; i++) {
        to[i] = from[i];
    }
}

/* A value that the compiler cannot see into, so that the arithmetic on it is left to the chip. */
NDTC_INLINE float ndtc_unknown(uint32_t bits)
{
    const volatile uint32_t hidden = bits;
    return ndtc_from_bits(hidden);
}

NDTC_INLINE bool ndtc_gives(float result, uint32_t bits)
{
    const volatile float stored = result;
    return ndtc_bits(stored) == bits;
}

/* Each line is a sum whose result a mode of the FPU, or an option of the compiler, would change. */
NDTC_INLINE bool ndtc_floats_are_exact(void)
{
    const float one = ndtc_unknown(0x3F800000u);
    const float near_one = ndtc_unknown(0x3F800800u); /* 1 + 2^-12 */
    const float small = ndtc_unknown(0x33C00000u);    /* three quarters of the last bit of 1 */
    const float least_normal = ndtc_unknown(0x00800000u);
    const float subnormal = ndtc_unknown(0x00400000u);
    const float minus_zero = ndtc_unknown(0x80000000u);
    const float not_a_number = ndtc_unknown(0x7FC00000u);
    const float five = ndtc_unknown(0x40A00000u);
    return ndtc_gives(least_normal * 0.5f, 0x00400000u)                 /* subnormal results are kept, */
           && ndtc_gives(subnormal * 4.0f, 0x01000000u)                 /* and subnormal operands */
           && ndtc_gives(one + small, 0x3F800001u)                      /* rounding is not down or to zero, */
           && ndtc_gives(five + small, 0x40A00000u)                     /* and not up */
           && ndtc_gives((near_one * near_one) - one, 0x3A000000u)      /* nothing is fused, */
           && ndtc_gives((one + 1e10f) - 1e10f, 0u)                     /* or reordered, */
           && ndtc_gives(five / 3.0f, 0x3FD55555u)                      /* or divided by a reciprocal */
           && ndtc_gives(minus_zero + 0.0f, 0u)                         /* zero has a sign */
           && ndtc_gives(ndtc_maxf(one, not_a_number), 0x7FC00000u);    /* NaN fails a comparison */
}

#endif
