/* Convolutions, and products of two activations, in plain C. `ndtc_kernels.h` has the conventions. */
#ifndef NDTC_MAPS_H
#define NDTC_MAPS_H

#include "ndtc_math.h"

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

#endif
