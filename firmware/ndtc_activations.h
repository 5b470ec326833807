/* Activations, without libm. Each is the very operations that the decoder's graph spells it in.
 *
 * A table of straight pieces holds every piece's offset, and then every piece's slope.
 */
#ifndef NDTC_ACTIVATIONS_H
#define NDTC_ACTIVATIONS_H

#include "ndtc_floats.h"

NDTC_INLINE int32_t ndtc_relu(int32_t x) { return ndtc_max(x, 0); }
NDTC_INLINE float ndtc_reluf(float x) { return ndtc_maxf(x, 0.0f); }

/* Zero in place of NaN, infinity and values that are about to overflow. */
NDTC_INLINE float ndtc_finite(float x)
{
    const float largest = 1e18f;
    float kept = 0.0f;
#if NDTC_SOFT_FLOAT
    const bool moderate = (ndtc_bits(x) << 1u) <= (ndtc_bits(largest) << 1u);
#else
    const bool moderate = largest >= ndtc_absf(x);
#endif
    if (moderate) {
        kept = x;
    }
    return kept;
}

/* From 20 bits at scale 2^-16, to scale 2^-29. The slopes are at scale 2^-13. */
NDTC_INLINE int32_t ndtc_tanh_fixed(int32_t x, const int32_t *tanh_table)
{
    const int32_t pieces = 512;
    const int32_t bits_in_a_piece = 11;
    const int32_t piece = ndtc_shr(x, bits_in_a_piece);
    return tanh_table[piece + (pieces / 2)] + (tanh_table[piece + (pieces / 2) + pieces] * x);
}

/* From 20 bits at scale 2^-15, to scale 2^-30. It is (tanh(x / 2) + 1) / 2, and the scales do the halving. */
NDTC_INLINE int32_t ndtc_sigmoid_fixed(int32_t x, const int32_t *tanh_table)
{
    const int32_t one = ndtc_shl(1, 29);
    return ndtc_tanh_fixed(x, tanh_table) + one;
}

/* A curve that is flat beyond `reach` on either side. */
NDTC_INLINE float ndtc_from_table(float x, const float *table, float reach)
{
    const int32_t pieces = 256;
    const int32_t half = pieces / 2;
    const int32_t piece = ndtc_scale_to_int(x, (float)half / reach, -half, half - 1);
    return table[piece + half] + (table[piece + half + pieces] * x);
}

NDTC_INLINE float ndtc_sigmoid_table(float x, const float *table) { return ndtc_from_table(x, table, 16.0f); }
NDTC_INLINE float ndtc_tanh_table(float x, const float *table) { return ndtc_from_table(x, table, 8.0f); }
NDTC_INLINE float ndtc_erf_table(float x, const float *table) { return ndtc_from_table(x, table, 4.0f); }
NDTC_INLINE float ndtc_softmax_exp_table(float x, const float *table) { return ndtc_from_table(x, table, 16.0f); }

/* One step of Horner's rule. */
NDTC_INLINE float ndtc_horner(float total, float coefficient, float x) { return (total + coefficient) * x; }

/* Returns a small f and sets a power of two p, such that exp(x) is p + p * f. */
NDTC_INLINE float ndtc_exp_parts(float x, const float *powers_of_two, float *power)
{
    const int32_t least_exponent = -126;
    const int32_t greatest_exponent = 127;
    const float log2_e = 1.442695f;
    const float ln2_high = 0.6933594f; /* 355 / 512, whose multiples are exact */
    const float ln2_low = -0.00021219444f;
    const int32_t exponent = ndtc_scale_to_int(x, log2_e, least_exponent, greatest_exponent);
    *power = powers_of_two[exponent - least_exponent];
    const float rest = (x - ((float)exponent * ln2_high)) - ((float)exponent * ln2_low);
    float series = rest * (1.0f / 720.0f);
    series = ndtc_horner(series, 1.0f / 120.0f, rest);
    series = ndtc_horner(series, 1.0f / 24.0f, rest);
    series = ndtc_horner(series, 1.0f / 6.0f, rest);
    series = ndtc_horner(series, 1.0f / 2.0f, rest);
    return ndtc_horner(series, 1.0f, rest);
}

NDTC_INLINE float ndtc_exp(float x, const float *powers_of_two)
{
    const float least = -87.0f;
    const float greatest = 88.0f;
    float power;
    const float fraction = ndtc_exp_parts(ndtc_minf(ndtc_maxf(x, least), greatest), powers_of_two, &power);
    return power + (power * fraction);
}

NDTC_INLINE float ndtc_sigmoid(float x, const float *powers_of_two)
{
    return 1.0f / (ndtc_exp(-x, powers_of_two) + 1.0f);
}

/* From exp(2x) - 1, which keeps its digits where x is small. */
NDTC_INLINE float ndtc_tanh(float x, const float *powers_of_two)
{
    const float reach = 20.0f;
    float power;
    const float fraction = ndtc_exp_parts(ndtc_minf(ndtc_maxf(x * 2.0f, -reach), reach), powers_of_two, &power);
    const float growth = (power - 1.0f) + (power * fraction);
    return growth / (growth + 2.0f);
}

/* Abramowitz and Stegun, formula 7.1.26, with their names for its constants. */
NDTC_INLINE float ndtc_erf(float x, const float *powers_of_two)
{
    const float p = 0.3275911f;
    const float a1 = 0.254829592f;
    const float a2 = -0.284496736f;
    const float a3 = 1.421413741f;
    const float a4 = -1.453152027f;
    const float a5 = 1.061405429f;
    const float t = 1.0f / ((ndtc_absf(x) * p) + 1.0f);
    const float series = ndtc_horner(ndtc_horner(ndtc_horner(ndtc_horner(t * a5, a4, t), a3, t), a2, t), a1, t);
    const float size = 1.0f - (series * ndtc_exp(-(x * x), powers_of_two));
    return (x >= 0.0f) ? size : -size;
}

/* Move a factor of `power`, which is 2^bits, from the mantissa to the exponent, if 0.75 or more is then left. */
NDTC_INLINE void ndtc_log_step(float *mantissa, float *exponent, float bits, float power)
{
    const bool large = *mantissa >= (0.75f * power);
    const float smaller = *mantissa * (1.0f / power);
    const float higher = *exponent + bits;
    *mantissa = large ? smaller : *mantissa;
    *exponent = large ? higher : *exponent;
}

/* What is not positive counts as the least normal float. */
NDTC_INLINE float ndtc_log(float x)
{
    const float ln2 = 0.6931472f;
    const float positive = ndtc_maxf(x, FLT_MIN);
    const bool small = 0.75f > positive;
    float mantissa = small ? (positive * (1.0f / FLT_MIN)) : positive;
    float exponent = small ? -126.0f : 0.0f;
    ndtc_log_step(&mantissa, &exponent, 64.0f, 18446744073709551616.0f);
    ndtc_log_step(&mantissa, &exponent, 32.0f, 4294967296.0f);
    ndtc_log_step(&mantissa, &exponent, 16.0f, 65536.0f);
    ndtc_log_step(&mantissa, &exponent, 8.0f, 256.0f);
    ndtc_log_step(&mantissa, &exponent, 4.0f, 16.0f);
    ndtc_log_step(&mantissa, &exponent, 2.0f, 4.0f);
    ndtc_log_step(&mantissa, &exponent, 1.0f, 2.0f);
    const float ratio = (mantissa - 1.0f) / (mantissa + 1.0f);
    const float square = ratio * ratio;
    float series = square * (2.0f / 9.0f);
    series = ndtc_horner(series, 2.0f / 7.0f, square);
    series = ndtc_horner(series, 2.0f / 5.0f, square);
    series = ndtc_horner(series, 2.0f / 3.0f, square);
    return (ratio * (series + 2.0f)) + (exponent * ln2);
}

/* Ties go to even. Adding 2^23 pushes the fraction out of a float; from there on, every float is whole. */
NDTC_INLINE float ndtc_round(float x)
{
    const float all_whole = 8388608.0f;
    const float pusher = (x >= 0.0f) ? all_whole : -all_whole;
    return (all_whole > ndtc_absf(x)) ? ((x + pusher) - pusher) : x;
}

NDTC_INLINE float ndtc_floor(float x)
{
    const float nearest = ndtc_round(x);
    return nearest - ((nearest > x) ? 1.0f : 0.0f);
}

#endif
