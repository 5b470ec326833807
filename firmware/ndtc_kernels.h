/* Matrix products in plain C. They are macros so that one text serves every type.
 *
 * Each sets `sums` to `bias` plus the weights times `x`, computing in `sum_t`. Each output's terms
 * are added in ascending input order. Sizes are constants. Integer sums were proved not to overflow
 * when the decoder was exported.
 */
#ifndef NDTC_KERNELS_H
#define NDTC_KERNELS_H

#include "ndtc_bounds.h"
#include "ndtc_math.h"

#if NDTC_ARM_THUMB && defined(__ARM_FEATURE_UNALIGNED)
typedef uint32_t __attribute__((may_alias, aligned(1))) ndtc_word;
#define NDTC_TAKES_WORDS(address) true
#elif NDTC_ARM_THUMB
typedef uint32_t __attribute__((may_alias)) ndtc_word;
#define NDTC_TAKES_WORDS(address) (((uintptr_t)(address) % 4u) == 0u)
#endif

NDTC_INLINE void ndtc_copy_rest(uint8_t *to, const uint8_t *from, int32_t first, int32_t bytes)
{
#if NDTC_ARM_THUMB1
    NDTC_UNROLL(4)
#endif
    for (int32_t done = first; done < bytes; done++) {
        to[done] = from[done];
    }
}

/* Copy bytes between arrays that do not overlap. Each path has its own loops, of constant counts. */
NDTC_INLINE void ndtc_copy(void *destination, const void *source, int32_t bytes)
{
    uint8_t *const to = (uint8_t *)destination;
    const uint8_t *const from = (const uint8_t *)source;
#if NDTC_ARM_THUMB
    if (NDTC_TAKES_WORDS(to) && NDTC_TAKES_WORDS(from)) {
        int32_t done = 0;
        NDTC_UNROLL(8)
        for (; (done + 4) <= bytes; done += 4) {
            *(ndtc_word *)(void *)&to[done] = *(const ndtc_word *)(const void *)&from[done];
        }
        ndtc_copy_rest(to, from, done, bytes);
    } else
#endif
    {
        ndtc_copy_rest(to, from, 0, bytes);
    }
}

NDTC_INLINE void ndtc_clear_rest(uint8_t *to, int32_t first, int32_t bytes)
{
    for (int32_t done = first; done < bytes; done++) {
        to[done] = 0u;
    }
}

NDTC_INLINE void ndtc_clear(void *array, int32_t bytes)
{
    uint8_t *const to = (uint8_t *)array;
#if NDTC_ARM_THUMB
    uint32_t zero = 0u;
    NDTC_HOLD(zero); /* or the compiler calls memset */
    if (NDTC_TAKES_WORDS(to)) {
        int32_t done = 0;
        NDTC_UNROLL(16)
        for (; (done + 4) <= bytes; done += 4) {
            *(ndtc_word *)(void *)&to[done] = zero;
        }
        ndtc_clear_rest(to, done, bytes);
    } else
#endif
    {
        ndtc_clear_rest(to, 0, bytes);
    }
}

#if NDTC_ARM_THUMB
/* Kernels in assembly read narrow values a word at a time. On a Cortex-M0 and under -mno-unaligned-access, they
 * are given a copy of those that do not start on a word. */
NDTC_INLINE const void *ndtc_on_a_word(void *copy, const void *values, int32_t bytes)
{
    const void *start = values;
    if (!NDTC_TAKES_WORDS(values)) {
        ndtc_copy(copy, values, bytes);
        start = copy;
    }
    return start;
}
#endif

#if NDTC_ARM_DSP
/* Each row is a bias and then the weights, two to a word. */
NDTC_INLINE void ndtc_small_product(int32_t *sums, const int16_t *x, const uint32_t *rows, int32_t inputs,
    int32_t outputs)
{
    const uint32_t *word = rows;
    NDTC_HOLD(word); /* or each is built from two immediates */
    NDTC_UNROLL(16)
    for (int32_t out = 0; out < outputs; out++) {
        uint32_t sum = *word++;
        NDTC_UNROLL(31)
        for (int32_t in = 0; in < inputs; in += 2) {
            const uint32_t pair = ((in + 1) < inputs) ? *(const ndtc_word *)(const void *)&x[in] : (uint16_t)x[in];
            __asm__("smlad %0, %1, %2, %3" : "=r"(sum) : "r"(*word++), "r"(pair), "r"(sum));
        }
        sums[out] = (int32_t)sum;
    }
}
#endif

#define NDTC_FROM_BIAS(sums, bias, outputs)                                          \
    for (int32_t out = 0; out < (outputs); out++) {                                  \
        (sums)[out] = (bias)[out];                                                   \
    }

/* Weights are a row for each output. */
#define NDTC_DENSE(sum_t, sums, x, weights, bias, inputs, outputs)                   \
    for (int32_t out = 0; out < (outputs); out++) {                                  \
        sum_t sum = (bias)[out];                                                     \
        for (int32_t in = 0; in < (inputs); in++) {                                  \
            sum += (weights)[(out * (inputs)) + in] * (x)[in];                       \
        }                                                                            \
        (sums)[out] = sum;                                                           \
    }

/* Four outputs at a time, which share each input and do not wait for each other. Weights are ordered by
 * block of four, input and output. Weights and biases are padded to whole blocks. */
#define NDTC_DENSE_BY_4(sum_t, sums, x, weights, bias, inputs, outputs)              \
    for (int32_t out = 0; out < (outputs); out += 4) {                               \
        sum_t a = (bias)[out];                                                       \
        sum_t b = (bias)[out + 1];                                                   \
        sum_t c = (bias)[out + 2];                                                   \
        sum_t d = (bias)[out + 3];                                                   \
        NDTC_UNROLL(8)                                                               \
        for (int32_t in = 0; in < (inputs); in++) {                                  \
            a += (weights)[(out * (inputs)) + (4 * in)] * (x)[in];                   \
            b += (weights)[(out * (inputs)) + (4 * in) + 1] * (x)[in];               \
            c += (weights)[(out * (inputs)) + (4 * in) + 2] * (x)[in];               \
            d += (weights)[(out * (inputs)) + (4 * in) + 3] * (x)[in];               \
        }                                                                            \
        (sums)[out] = a;                                                             \
        if ((out + 1) < (outputs)) { (sums)[out + 1] = b; }                          \
        if ((out + 2) < (outputs)) { (sums)[out + 2] = c; }                          \
        if ((out + 3) < (outputs)) { (sums)[out + 3] = d; }                          \
    }

/* Weights are a column for each input. An input of zero costs only its test. */
#define NDTC_EVENTS(sum_t, sums, x, weights, bias, inputs, outputs)                  \
    NDTC_FROM_BIAS(sums, bias, outputs)                                              \
    for (int32_t in = 0; in < (inputs); in++) {                                      \
        if ((x)[in] == 0) { continue; }                                              \
        NDTC_UNROLL(8)                                                               \
        for (int32_t out = 0; out < (outputs); out++) {                              \
            (sums)[out] += (sum_t)((weights)[(in * (outputs)) + out] * (x)[in]);     \
        }                                                                            \
    }

/* Output `out` has the weights from starts[out] up to starts[out + 1], on the inputs in `where`. */
#define NDTC_PRUNED_DENSE(sum_t, sums, x, weights, bias, outputs, starts, where)     \
    for (int32_t out = 0; out < (outputs); out++) {                                  \
        sum_t sum = (bias)[out];                                                     \
        for (uint32_t k = (starts)[out]; k < (starts)[out + 1]; k++) {               \
            sum += (weights)[k] * (x)[(where)[k]];                                   \
        }                                                                            \
        (sums)[out] = sum;                                                           \
    }

/* Input `in` has the weights from starts[in] up to starts[in + 1], to the outputs in `where`. */
#define NDTC_PRUNED_EVENTS(sum_t, sums, x, weights, bias, inputs, outputs, starts, where) \
    NDTC_FROM_BIAS(sums, bias, outputs)                                              \
    for (int32_t in = 0; in < (inputs); in++) {                                      \
        if ((x)[in] == 0) { continue; }                                              \
        for (uint32_t k = (starts)[in]; k < (starts)[in + 1]; k++) {                 \
            (sums)[(where)[k]] += (sum_t)((weights)[k] * (x)[in]);                   \
        }                                                                            \
    }

/* One axis of a convolution. */
typedef struct {
    int32_t in;
    int32_t out;
    int32_t kernel;
    int32_t stride;
    int32_t padding;
    int32_t dilation;
} ndtc_axis;

/* The output position at which `tap` meets input position `at`, or -1. */
NDTC_INLINE int32_t ndtc_meeting(const ndtc_axis *axis, int32_t at, int32_t tap)
{
    const int32_t offset = at + axis->padding - (tap * axis->dilation);
    const bool misses = (offset < 0) || ((offset % axis->stride) != 0) || ((offset / axis->stride) >= axis->out);
    return misses ? -1 : (offset / axis->stride);
}

/* Each input that is not zero adds its weights to the outputs that it reaches. Channels are counted
 * for one group. Weights are ordered by input channel, kernel row, kernel column and output channel. */
#define NDTC_CONV(sum_t, sums, x, weights, bias, groups, channels_in, channels_out, rows, columns)       \
    const int32_t pixels = (rows).out * (columns).out;                                                   \
    for (int32_t channel = 0; channel < ((groups) * (channels_out)); channel++) {                        \
        for (int32_t pixel = 0; pixel < pixels; pixel++) {                                               \
            (sums)[(channel * pixels) + pixel] = (bias)[channel];                                        \
        }                                                                                                \
    }                                                                                                    \
    for (int32_t in = 0; in < ((groups) * (channels_in) * (rows).in * (columns).in); in++) {             \
        if ((x)[in] == 0) { continue; }                                                                  \
        const int32_t channel = in / ((rows).in * (columns).in);                                         \
        for (int32_t ky = 0; ky < (rows).kernel; ky++) {                                                 \
            const int32_t y = ndtc_meeting(&(rows), (in / (columns).in) % (rows).in, ky);                \
            for (int32_t kx = 0; (y >= 0) && (kx < (columns).kernel); kx++) {                            \
                const int32_t column = ndtc_meeting(&(columns), in % (columns).in, kx);                  \
                if (column < 0) { continue; }                                                            \
                const int32_t tap = ((((channel * (rows).kernel) + ky) * (columns).kernel) + kx) * (channels_out); \
                const int32_t first =                                                                    \
                    ((channel / (channels_in)) * (channels_out) * pixels) + (y * (columns).out) + column; \
                for (int32_t out = 0; out < (channels_out); out++) {                                     \
                    (sums)[first + (out * pixels)] += (sum_t)((weights)[tap + out] * (x)[in]);           \
                }                                                                                        \
            }                                                                                            \
        }                                                                                                \
    }

/* The input position that `tap` meets at output position `at`, or -1 in the padding. */
NDTC_INLINE int32_t ndtc_under(const ndtc_axis *axis, int32_t at, int32_t tap)
{
    const int32_t place = (at * axis->stride) + (tap * axis->dilation) - axis->padding;
    return ((uint32_t)place < (uint32_t)axis->in) ? place : -1;
}

/* The inputs that one output pixel of a group reads, by channel, kernel row and kernel column. */
#define NDTC_PATCH(patch, maps, group, channels, rows, y, columns, x)                                   \
    NDTC_UNROLL(3)                                                                                      \
    for (int32_t ky = 0; ky < (rows).kernel; ky++) {                                                    \
        NDTC_UNROLL(8)                                                                                  \
        for (int32_t kx = 0; kx < (columns).kernel; kx++) {                                             \
            const int32_t row = ndtc_under(&(rows), (y), ky);                                           \
            const int32_t column = ndtc_under(&(columns), (x), kx);                                     \
            const int32_t taps = (rows).kernel * (columns).kernel;                                      \
            const int32_t tap = (ky * (columns).kernel) + kx;                                           \
            const int32_t map = (rows).in * (columns).in;                                               \
            const int32_t first = ((group) * (channels) * map) + (row * (columns).in) + column;         \
            if ((row < 0) || (column < 0)) {                                                            \
                for (int32_t c = 0; c < (channels); c++) { (patch)[(c * taps) + tap] = 0; }             \
                continue;                                                                               \
            }                                                                                           \
            NDTC_UNROLL(16)                                                                             \
            for (int32_t c = 0; c < (channels); c++) {                                                  \
                (patch)[(c * taps) + tap] = (maps)[first + (c * map)];                                  \
            }                                                                                           \
        }                                                                                               \
    }

/* Put one pixel of each of a group's output channels in its map. */
#define NDTC_PIXEL(maps, values, group, channels, rows, y, columns, x)                                  \
    NDTC_UNROLL(16)                                                                                     \
    for (int32_t c = 0; c < (channels); c++) {                                                          \
        (maps)[((((((group) * (channels)) + c) * (rows).out) + (y)) * (columns).out) + (x)] = (values)[c]; \
    }

/* Put a row of a map in every other place of `pairs`. A `partner` above zero says how many words before its
 * own a value is also the second of a word. */
#define NDTC_PAIR_ROW(pairs, row, width, partner)                                    \
    NDTC_UNROLL(16)                                                                  \
    for (int32_t in = 0; in < (width); in++) {                                       \
        const int16_t value = (int16_t)(row)[in];                                    \
        (pairs)[2 * in] = value;                                                     \
        if ((partner) > 0) { (pairs)[(2 * (in - (partner))) + 1] = value; }          \
    }

/* Dot products of `length` terms, in runs of `count` that share their operand in `a`. Each run has three
 * `starts`: in the results, `a` and `b`. The steps are from one result to the next, in the results and in `b`,
 * and from one term to the next, in `a` and in `b`. */
#define NDTC_DOTS(results, a, b, starts, runs, count, length, result_step, b_gap, a_step, b_step) \
    for (int32_t run = 0; run < (runs); run++) {                                     \
        const float *const left = &(a)[(starts)[(3 * run) + 1]];                     \
        const float *const right = &(b)[(starts)[(3 * run) + 2]];                    \
        float *const first = &(results)[(starts)[3 * run]];                          \
        float sums[count];                                                           \
        NDTC_UNROLL(12)                                                              \
        for (int32_t out = 0; out < (count); out++) {                                \
            sums[out] = left[0] * right[out * (b_gap)];                              \
        }                                                                            \
        NDTC_UNROLL(2)                                                               \
        for (int32_t in = 1; in < (length); in++) {                                  \
            NDTC_UNROLL(12)                                                          \
            for (int32_t out = 0; out < (count); out++) {                            \
                sums[out] += left[in * (a_step)] * right[(in * (b_step)) + (out * (b_gap))]; \
            }                                                                        \
        }                                                                            \
        NDTC_UNROLL(12)                                                              \
        for (int32_t out = 0; out < (count); out++) {                                \
            first[out * (result_step)] = sums[out];                                  \
        }                                                                            \
    }

/* 64-bit sums to their 32-bit results. */
#define NDTC_NARROW(results, sums, outputs, shift)          \
    for (int32_t out = 0; out < (outputs); out++) {         \
        (results)[out] = (int32_t)((sums)[out] >> (shift)); \
    }

#endif
