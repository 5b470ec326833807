/* Lists of events, for the kernels in assembly.
 *
 * With the DSP instructions, the loop that computes a product's input lists its values that are not zero, as one of:
 * - a count, and then for each event a word with its value above bit 16 and its index below;
 * - for each event the address of its column of weights and its value, ended by a value of zero.
 * Without those instructions the "list" is simply every value, which the plain kernels take.
 */
#ifndef NDTC_EVENTS_H
#define NDTC_EVENTS_H

#include "ndtc_bounds.h"
#include "ndtc_kernels.h"

#if NDTC_ARM_DSP

/* Appending is assembly that names no memory, so that the compiler still runs the loop's loads together.
 * The barriers on either side keep those stores in their place. */
#define NDTC_BARRIER(list) __asm__ __volatile__("" : : "r"(list) : "memory")

#define NDTC_LIST_START(list)         \
    int32_t *list##_end = (list) + 1; \
    NDTC_BARRIER(list)
#define NDTC_LIST(list, index, value) list##_end = ndtc_append_event(list##_end, index, value)
#define NDTC_LIST_END(list) \
    NDTC_BARRIER(list);     \
    (list)[0] = list##_end - (list) - 1

#define NDTC_COLUMNS_START(list, columns)       \
    int32_t *list##_end = (list);               \
    const uint32_t *list##_columns = (columns); \
    NDTC_HOLD(list##_columns);                  \
    NDTC_BARRIER(list)
#define NDTC_COLUMN(list, index, value, words) \
    list##_end = ndtc_append_column(list##_end, list##_columns, 4 * (index) * (words), value)
#define NDTC_COLUMNS_END(list)                          \
    NDTC_BARRIER(list);                                 \
    list##_end[0] = (int32_t)(uintptr_t)list##_columns; \
    list##_end[1] = 0

NDTC_INLINE int32_t *ndtc_append_event(int32_t *end, int32_t index, int32_t value)
{
    __asm__ __volatile__("cbz %1, 1f\n lsls %1, %1, #16\n adds %1, %1, %2\n stm %0!, {%1}\n1:"
                         : "+&l"(end), "+&l"(value)
                         : "rI"(index)
                         : "cc");
    return end;
}

NDTC_INLINE int32_t *ndtc_append_column(int32_t *end, const uint32_t *columns, int32_t offset, int32_t value)
{
    int32_t column;
    __asm__ __volatile__("cbz %2, 1f\n str %2, [%0, #4]\n add %1, %3, %4\n str %1, [%0], #8\n1:"
                         : "+&r"(end), "=r"(column)
                         : "l"(value), "r"(columns), "rI"(offset));
    return end;
}

/* Whether four counts can be passed over, as each is the same in both arrays. */
NDTC_INLINE bool ndtc_same_word(const uint8_t *a, const uint8_t *b)
{
    return NDTC_TAKES_WORDS(a) && NDTC_TAKES_WORDS(b) &&
           (*(const ndtc_word *)(const void *)a == *(const ndtc_word *)(const void *)b);
}

/* One pass takes the first events of a list, so many that whole passes take the rest. */
NDTC_INLINE uint32_t ndtc_left_over(uint32_t count, uint32_t per_pass)
{
    return count ? (count - 1) % per_pass + 1 : 0;
}

/* Repeat the statement that follows while a whole pass is left, charging the worst case `turns` of them. */
#define NDTC_PASSES(done, count, per_pass, turns) \
    NDTC_AT_MOST(turns);                          \
    for (; (done) + (per_pass) <= (count); (done) += (per_pass))

#else

#define ndtc_same_word(a, b) false
#define NDTC_LIST_START(list) ((void)0)
#define NDTC_LIST(list, index, value) (list)[index] = (value)
#define NDTC_LIST_END(list) ((void)0)
#define NDTC_COLUMNS_START(list, columns) ((void)0)
#define NDTC_COLUMN(list, index, value, words) (list)[index] = (value)
#define NDTC_COLUMNS_END(list) ((void)0)

#endif

/* On a Cortex-M0, a list holds each event's column and value, and ends at a value of zero. This gives `add`
 * a list of spikes in runs, by ending it early. The worst case is charged `later` runs after the first. */
#define NDTC_SPIKE_RUNS(add, events, count, run, later, bias, sums) \
    const int32_t *so_far = (bias);                                 \
    int32_t done = 0;                                               \
    NDTC_AT_MOST(later);                                            \
    do {                                                            \
        const int32_t spikes = ndtc_min((count) - done, run);       \
        (events)[(2 * (done + spikes)) + 1] = 0;                    \
        NDTC_AT_MOST_TESTS((run) - 1);                              \
        add(&(events)[2 * done], spikes, so_far, sums);             \
        NDTC_AT_MOST(later);                                        \
        done += spikes;                                             \
        (events)[(2 * done) + 1] = 1;                               \
        so_far = (sums);                                            \
    } while (done < (count));

#endif
