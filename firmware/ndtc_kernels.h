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

/* 64-bit sums to their 32-bit results. */
#define NDTC_NARROW(results, sums, outputs, shift)          \
    for (int32_t out = 0; out < (outputs); out++) {         \
        (results)[out] = (int32_t)((sums)[out] >> (shift)); \
    }

#endif
