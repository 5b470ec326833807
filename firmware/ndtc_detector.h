/* The arithmetic of the voltage detector. */
#ifndef NDTC_DETECTOR_H
#define NDTC_DETECTOR_H

#include "ndtc_math.h"

/* Unrolled first, a loop over a few channels would not become vector code. */
#if defined(__clang__) && !defined(__arm__)
#define NDTC_ACROSS_LANES _Pragma("clang loop unroll(disable)")
#else
#define NDTC_ACROSS_LANES
#endif

/* x times mantissa / 2^16, rounded down. The mantissa has 16 bits and a sign. */
NDTC_INLINE int32_t ndtc_part(int32_t x, int32_t mantissa)
{
#if defined(__thumb2__)
    return (int32_t)(((int64_t)x * mantissa) >> 16);
#else
    const uint32_t low = (uint32_t)x & 0xFFFFu;
    return (ndtc_shr(x, 16) * mantissa) + ndtc_shr((int32_t)low * mantissa, 16);
#endif
}

/* Of a value within 2^29. */
NDTC_INLINE uint64_t ndtc_square(int32_t x)
{
#if defined(__thumb__) && !defined(__thumb2__) /* it has no long multiply */
    const int32_t high = ndtc_shr(x, 16);
    const uint32_t low = (uint32_t)x & 0xFFFFu;
    const int32_t cross = high * (int32_t)low;
    return (((uint64_t)(uint32_t)(high * high) << 32u) | (low * low)) + ((uint64_t)(int64_t)cross << 17u);
#else
    return (uint64_t)((int64_t)x * x);
#endif
}

/* Whether a channel had an event in `count` frames. `below` has a bit for each, the last lowest, and one above
 * them for the frame before. `*wait` is how many frames are still locked out; an event locks out `locked`. */
NDTC_INLINE uint32_t ndtc_crossed(uint32_t below, int32_t count, int32_t locked, int32_t *wait)
{
    const uint32_t falls = (below & ~(below >> 1u)) << (uint32_t)(32 - count);
    uint32_t open = (*wait < 32) ? (falls << (uint32_t)*wait) : 0u;
    const bool crossed = open != 0u;
    int32_t until = *wait;
    if (NDTC_RARELY(crossed)) {
        for (uint32_t bits = 16u; bits > 0u; bits >>= 1u) {
            if ((open >> (32u - bits)) == 0u) {
                open <<= bits;
                until += (int32_t)bits;
            }
        }
        until += 1 + locked;
    }
    *wait = ndtc_max(until - count, 0);
    return crossed ? 1u : 0u;
}

#endif
